"""Stateless geometry on plain tensors and arrays: no MONAI and no files."""

from monai_surfreg.geometry.barycentric import resample_sphere
from monai_surfreg.geometry.fields import compose_fields, integrate_velocity, invert_field, resize_field, warp_image
from monai_surfreg.geometry.icosphere import patch_table
from monai_surfreg.geometry.jacobian import count_folds, jacobian_determinant
from monai_surfreg.geometry.patches import extract_patches, merge_patches
from monai_surfreg.geometry.sampling import sample_image
from monai_surfreg.geometry.separable import gaussian_smooth, resize_image
from monai_surfreg.geometry.sphere import Sphere

__all__ = [
    "Sphere",
    "compose_fields",
    "count_folds",
    "extract_patches",
    "gaussian_smooth",
    "integrate_velocity",
    "invert_field",
    "jacobian_determinant",
    "merge_patches",
    "patch_table",
    "resample_sphere",
    "resize_field",
    "resize_image",
    "sample_image",
    "warp_image",
]
