"""The paper's baseline: MONAI's VoxelMorph behind the interface of our networks."""

from __future__ import annotations

from torch import Tensor

from monai_surfreg.networks.described import DescribedNetwork
from monai_surfreg.networks.layers import FieldOutput, channels_last, check_pair, crop_like, pad_to_multiple, zeroed

_SIZE_MULTIPLE = 16


class VoxelMorphBaseline(DescribedNetwork):
    """The U-Net of ``monai.networks.nets.VoxelMorph`` at its default widths, for one input tensor of any size.

    The arguments are those of :class:`SymTrans`.
    """

    def __init__(
        self, spatial_dims: int = 3, diffeomorphic: bool = False, field_smoothing: float = 0.0, field_gain: float = 1.0
    ) -> None:
        super().__init__(locals())
        from monai.networks.nets import VoxelMorphUNet  # noqa: PLC0415 - the other networks load without MONAI

        self.spatial_dims = spatial_dims
        self.unet = VoxelMorphUNet(spatial_dims, 2, 32, channels=(16, 32, 32, 32, 32, 32), final_conv_channels=(16, 16))
        zeroed([layer for layer in self.unet.modules() if hasattr(layer, "kernel_size")][-1])
        self.output = FieldOutput(diffeomorphic, field_smoothing, field_gain)

    def forward(self, pair: Tensor) -> Tensor:
        """Moving and fixed images ``(B, 2, *spatial)`` to a displacement field ``(B, spatial_dims, *spatial)``."""
        check_pair(pair, self.spatial_dims)
        return self.output(crop_like(self.unet(channels_last(pad_to_multiple(pair, _SIZE_MULTIPLE))), pair))
