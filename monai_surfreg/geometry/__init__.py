"""Stateless geometry on plain tensors and arrays: no MONAI and no files."""

from monai_surfreg.geometry.volume.fields import (
    compose_fields,
    integrate_velocity,
    invert_field,
    resize_field,
    warp_image,
)
from monai_surfreg.geometry.volume.jacobian import count_folds, jacobian_determinant
from monai_surfreg.geometry.volume.sampling import sample_image
from monai_surfreg.geometry.volume.separable import gaussian_smooth, resize_image

__all__ = [
    "compose_fields",
    "count_folds",
    "gaussian_smooth",
    "integrate_velocity",
    "invert_field",
    "jacobian_determinant",
    "resize_field",
    "resize_image",
    "sample_image",
    "warp_image",
]
