"""The transform that a user gives a registration to start from."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from monai_surfreg.errors import InputError
from monai_surfreg.geometry.volume.grids import Grid, affine_matrix, transform_points, transform_vectors
from monai_surfreg.geometry.volume.mapping import WorldMapping, lift_field
from monai_surfreg.geometry.volume.volume import Volume
from monai_surfreg.io.transforms import read_itk_affine, read_transform


def read_initial(path: str | Path) -> WorldMapping:
    """Read a transform from the fixed world to the moving one.

    Args:
        path: a linear transform from ITK or ANTs, or a displacement field.

    Returns:
        The mapping. A field is split into the affine map that fits it best, and the rest.

    Raises:
        InputError: for an unreadable file, a chain with a field in it, or a map that flattens or mirrors space.
    """
    steps = read_transform(path)
    if isinstance(steps[0], Volume) and len(steps) == 1:
        mapping = _split_field(steps[0])
    else:
        mapping = WorldMapping(read_itk_affine(path), Grid((1, 1, 1), np.eye(4)))
    if not np.linalg.det(mapping.affine) > 1e-9:
        raise InputError(f"--initial {path} mirrors or flattens space; check the file, and the scans' headers")
    return mapping


def _split_field(field: Volume) -> WorldMapping:
    grid = field.grid
    origins = grid.positions_in(grid)
    shifts = lift_field(field.values[None])
    stride = 1 + 2 * (origins[0, 0].numel() // 100_000)  # a sample will do
    before, change = (values[0].flatten(1)[:, ::stride].T.double().numpy() for values in (origins, shifts))
    in_voxels = np.eye(4)
    in_voxels[:3] += np.linalg.lstsq(np.c_[before, np.ones(len(before))], change, rcond=None)[0].T
    affine = grid.affine @ in_voxels @ np.linalg.inv(grid.affine)
    rest = shifts - WorldMapping(affine, grid).field_on(grid)
    return WorldMapping(affine, grid, transform_vectors(np.linalg.pinv(in_voxels), rest))


def fit_initial(initial: WorldMapping, moving: Grid, fixed: Grid) -> WorldMapping:
    """What :func:`read_initial` gives, for two scans. A 2-D transform does not say how far apart their planes are."""
    affine = initial.affine
    if fixed.is_flat:
        normal = moving.upright_axes[:, 2]
        affine = affine_matrix(1, normal * (normal @ (moving.centre - transform_points(affine, fixed.centre)))) @ affine
    return WorldMapping(affine, fixed if initial.field is None else initial.grid, initial.field)
