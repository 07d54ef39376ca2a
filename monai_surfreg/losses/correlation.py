"""Local correlation between two images."""

from __future__ import annotations

from torch import Tensor, nn

from monai_surfreg.geometry.sampling import at_least_float32
from monai_surfreg.geometry.separable import local_mean
from monai_surfreg.losses.weighting import weighted_mean


def standardise(image: Tensor) -> Tensor:
    """Each item and channel at mean 0 and deviation 1, both of which count as constants in the gradient."""
    image = at_least_float32(image)
    axes = tuple(range(2, image.ndim))
    centred = image - image.detach().mean(axes, keepdim=True)
    return centred / centred.detach().square().mean(axes, keepdim=True).sqrt().clamp(min=1e-20)


class LocalCorrelationLoss(nn.Module):
    """One minus the mean correlation of two images within a sliding window: near 0 if they match, up to 2.

    MONAI's loss of this kind holds only in float32 and for intensities in [0, 1]. This one standardises its inputs
    and ignores autocast, so any units and precision give the same value.

    Args:
        window: odd side of the window, in voxels.
        variance_floor: added to each local variance, as a share of the whole image's. Windows much flatter than
            this, which hold only noise, count as uncorrelated and exert no pull.
    """

    def __init__(self, window: int = 5, variance_floor: float = 1e-3) -> None:
        super().__init__()
        if window < 3 or window % 2 == 0:
            raise ValueError(f"window must be odd and at least 3, got {window}")
        self.window, self.variance_floor = window, variance_floor

    def forward(self, warped: Tensor, fixed: Tensor, mask: Tensor | None = None) -> Tensor:
        """Two ``(B, C, *spatial)`` images, and optional ``(B, 1, *spatial)`` weights, to a scalar."""
        if warped.shape != fixed.shape:
            raise ValueError(f"the images differ in shape: {tuple(warped.shape)} and {tuple(fixed.shape)}")
        a, b = standardise(warped), standardise(fixed)
        mean_a, mean_b = local_mean(a, self.window), local_mean(b, self.window)
        covariance = local_mean(a * b, self.window) - mean_a * mean_b
        variance_a = local_mean(a * a, self.window) - mean_a * mean_a + self.variance_floor
        variance_b = local_mean(b * b, self.window) - mean_b * mean_b + self.variance_floor
        return 1 - weighted_mean(covariance * (variance_a * variance_b).rsqrt(), mask)
