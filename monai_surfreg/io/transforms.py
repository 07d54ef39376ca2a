"""Displacement fields on disk, as ITK and ANTs keep them: NIfTI ``(X, Y, Z, 1, 3)`` vectors in LPS millimetres."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch

from monai_surfreg.errors import InputError, reading
from monai_surfreg.geometry.volume.fields import check_field
from monai_surfreg.geometry.volume.grids import transform_vectors
from monai_surfreg.geometry.volume.volume import Volume
from monai_surfreg.io.volumes import RAS_TO_LPS, read_array, to_file_order, write_nifti
from monai_surfreg.runtime.files import atomic_path


def write_displacement(path: str | Path, field: Volume) -> None:
    """Write an ``(N, *spatial)`` field in voxels, whose affine is the fixed image's."""
    voxels = field.values[None].float()
    check_field(voxels)
    grid = field.grid
    if not voxels.sum().isfinite():
        raise InputError(f"the field for {path} holds NaN or infinite values")
    if len(field.values) == 2 and np.abs(grid.affine[2, :2]).max() > 1e-4 * grid.spacing.max():
        voxels = torch.cat([voxels, torch.zeros_like(voxels[:, :1])], 1)  # a tilted slice moves along all three axes
    millimetres = transform_vectors(RAS_TO_LPS @ grid.affine, voxels)[0]
    write_nifti(path, to_file_order(millimetres.movedim(0, -1).reshape(*grid.shape, 1, -1)), grid.affine, "vector")


def read_displacement(path: str | Path) -> Volume:
    """A field written by us, ITK or ANTs, as ``(N, *spatial)`` in voxels of its own grid."""
    array, affine = read_array(path, "displacement field")
    if array.ndim != 5 or array.shape[3] != 1 or not (array.shape[4] == 3 or array.shape[2:] == (1, 1, 2)):
        raise InputError(
            f"{path} has shape {array.shape}, but a field from ITK or ANTs has (X, Y, Z, 1, 3) or (X, Y, 1, 1, 2)"
        )
    dims = array.shape[4]
    millimetres = np.moveaxis(array.astype(np.float32), -1, 0)[(slice(None),) * (dims + 1) + (0,) * (4 - dims)]
    voxels = transform_vectors(np.linalg.inv(RAS_TO_LPS @ affine), torch.from_numpy(millimetres)[None])[0]
    if not voxels.sum().isfinite():
        raise InputError(f"{path} holds NaN or infinite displacements")
    return Volume.from_array(voxels.numpy(), affine, path)


def read_itk_affine(path: str | Path) -> np.ndarray:
    """The ``.mat`` affine that ANTs writes, as a 4x4 map from fixed to moving RAS millimetres."""
    from scipy.io import loadmat  # noqa: PLC0415 - slow to import

    with reading(path, "affine transform from ANTs"):
        content = loadmat(path)
        (parameters,) = (
            value.ravel() for name, value in content.items() if name.startswith(("AffineTransform", "MatrixOffset"))
        )
        centre = content["fixed"].ravel()
        dims, matrix = len(centre), np.eye(4)
        matrix[:dims, :dims] = linear = parameters[: dims**2].reshape(dims, dims)
        matrix[:dims, 3] = parameters[dims**2 :] + centre - linear @ centre
    return RAS_TO_LPS @ matrix @ RAS_TO_LPS


def write_itk_affine(path: str | Path, matrix: np.ndarray, dims: int = 3) -> None:
    """Write an affine map as the ``.mat`` file that ITK and ANTs read.

    Args:
        path: the file to write.
        matrix: 4x4, from fixed to moving RAS millimetres.
        dims: 3, or 2 for a transform of 2-D images, which keeps only the x and y part of the map.
    """
    from scipy.io import savemat  # noqa: PLC0415 - slow to import

    lps = RAS_TO_LPS @ matrix @ RAS_TO_LPS
    parameters = np.concatenate([lps[:dims, :dims].ravel(), lps[:dims, 3]])
    content = {f"AffineTransform_double_{dims}_{dims}": parameters, "fixed": np.zeros(dims)}  # the centre of rotation
    with atomic_path(path) as partial:
        savemat(partial, content, appendmat=False, format="4", oned_as="column")
