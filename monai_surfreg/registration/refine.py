"""The refinement stage: optimising the field of one pair, from coarse to fine."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from monai_surfreg.geometry import compose_fields, gaussian_smooth, resize_field, resize_image, warp_image
from monai_surfreg.geometry.volume.grids import covering_grid, squeeze_flat
from monai_surfreg.geometry.volume.jacobian import central_differences, remove_folds
from monai_surfreg.geometry.volume.mapping import WorldMapping, lift_field
from monai_surfreg.geometry.volume.separable import local_mean, sample_lattice
from monai_surfreg.losses.correlation import LocalCorrelationLoss
from monai_surfreg.losses.image_loss import ImageLoss
from monai_surfreg.losses.similarity import similarity_loss
from monai_surfreg.registration.scan import Scan

_MARGIN = 3
_BETAS = (0.6, 0.95)
_LOCAL_FLOOR, _GLOBAL_FLOOR = 0.8, 0.2
_WINDOW = 3


@dataclass(frozen=True)
class Refinement:
    """Greedy optimisation: small smooth steps along the similarity's gradient, each composed onto the field.

    Attributes:
        iterations: at each level. The last has the finest grid, and each before it half the resolution of the next.
        most_voxels: in the finest grid, which is never finer than the fixed scan.
        step: the length of a step, in voxels of its level.
        step_smoothing: sigma of the Gaussian on each step, in the same voxels. By default 1 for local
            correlation, and 2 for the other similarities, whose gradients are noisier.
        field_smoothing: sigma of the Gaussian on the field after each step. More gives a stiffer result.
    """

    iterations: tuple[int, ...] = (25, 30, 10)
    most_voxels: int = 80**3
    step: float = 0.5
    step_smoothing: float | None = None
    field_smoothing: float = 0.5
    similarity: str = "lncc"

    def __call__(self, moving: Scan, fixed: Scan, mapping: WorldMapping) -> WorldMapping:
        """The mapping, improved and free of folds."""
        loss = LocalCorrelationLoss(_WINDOW) if self.similarity == "lncc" else similarity_loss(self.similarity)
        side = self.most_voxels ** (1 / (2 if fixed.grid.is_flat else 3))
        grid = covering_grid(fixed.box, max(fixed.box.mean_extent / side, fixed.grid.spacing.min()), _MARGIN)
        moving, fixed = moving.on(grid.moved(mapping.affine)), fixed.on(grid)
        images = [squeeze_flat(values).float() for values in (moving.image, moving.valid, fixed.image, fixed.valid)]
        shape = images[0].shape[2:]
        initial = squeeze_flat(mapping.deformation_on(grid))[:, : len(shape)].to(images[0])
        if (
            mapping.field is not None
        ):  # only what is left is optimised, so smoothing cannot wear down the network's field
            images[:2] = warp_image(images[0], initial), warp_image(images[1], initial, fill=0)
        field = torch.zeros_like(initial)
        for level, count in enumerate(self.iterations, 1 - len(self.iterations)):
            size = [math.ceil(full * 2.0**level) for full in shape]
            level_images = [resize_image(values, size, antialias=True) for values in images]
            field = self._optimise(resize_field(field, size), count, loss, *level_images)
        field = field if mapping.field is None else compose_fields(initial, field)
        return WorldMapping(mapping.affine, grid, lift_field(remove_folds(field)))

    def _optimise(
        self,
        field: Tensor,
        count: int,
        similarity: ImageLoss,
        moving: Tensor,
        moving_mask: Tensor,
        fixed: Tensor,
        fixed_mask: Tensor,
    ) -> Tensor:
        compare = similarity.against(fixed)
        # A window that reaches into a lesion, or out of the field of view, is not to be trusted.
        moving_mask, fixed_mask = (mask * local_mean(mask, _WINDOW) ** 8 for mask in (moving_mask, fixed_mask))
        sigma = self.step_smoothing or (1.0 if isinstance(similarity, LocalCorrelationLoss) else 2.0)

        def gradient_at(warped: Tensor, mask: Tensor) -> Tensor:
            with torch.enable_grad():
                (pull,) = torch.autograd.grad(compare(warped.requires_grad_(), mask), warped)
            return gaussian_smooth(torch.cat(central_differences(warped.detach()), 1).mul_(pull.mul_(mask)), sigma)

        # Adam would take full steps on the faintest gradient. Ours shrink once it is below that of a slight shift.
        dims = field.shape[1]
        slight = gradient_at(sample_lattice(fixed, fixed.shape[2:], [1] * dims, [0.5] * dims), fixed_mask)
        floor = gaussian_smooth(slight.square_().sum(1, keepdim=True), 1.0)
        floor = _LOCAL_FLOOR * floor + _GLOBAL_FLOOR * floor.mean() + 1e-30
        momentum, power = torch.zeros_like(field), torch.zeros_like(fixed)
        for done in range(count):
            if done % 10 == 0:  # past the grid the image only repeats its edge, which would draw the field ever further
                mask = fixed_mask * warp_image(moving_mask, field, fill=0)
            gradient = gradient_at(warp_image(moving, field), mask)
            momentum.lerp_(gradient, max(1 - _BETAS[0], 1 / (done + 1)))
            power.lerp_(gradient.square_().sum(1, keepdim=True), max(1 - _BETAS[1], 1 / (done + 1)))
            scale = (power + floor).rsqrt_().mul_(-self.step)
            field = gaussian_smooth(_compose_small(field, momentum * scale), self.field_smoothing)
        return field


# A network leaves only fine detail to find, so the coarsest level gives way to a finer one.
AFTER_NETWORK = Refinement(iterations=(25, 20), most_voxels=120**3)


def _compose_small(field: Tensor, step: Tensor) -> Tensor:
    """``compose_fields`` to first order, which is enough for a fraction of a voxel and needs no sampling."""
    composed = field + step
    for slope, along in zip(central_differences(field), step.split(1, 1), strict=True):
        composed.addcmul_(slope, along)
    return composed
