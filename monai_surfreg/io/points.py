"""Rewriting point lists and meshes with their coordinates moved, and all else kept."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from monai_surfreg.errors import InputError, raise_problems
from monai_surfreg.geometry.volume.grids import affine_matrix, transform_points
from monai_surfreg.io.meshes import GIFTI_SUFFIXES, read_mesh
from monai_surfreg.io.tables import Table, read_table, write_table
from monai_surfreg.io.volumes import RAS_TO_LPS
from monai_surfreg.runtime.files import atomic_path

Move = Callable[[np.ndarray], np.ndarray]  # (N, 3) RAS millimetres to the same
COORDINATES = {"ras": np.eye(4), "lps": RAS_TO_LPS}
_FREESURFER_AXES = np.array([[-1, 0, 0], [0, 0, 1], [0, -1, 0]])  # its surface space takes every volume to be LIA


def _moved(points: np.ndarray, to_world: np.ndarray, move: Move) -> np.ndarray:
    return transform_points(np.linalg.inv(to_world), move(transform_points(to_world, points)))


def _read_point_table(path: str | Path, is_flat: bool) -> tuple[Table, list[str], np.ndarray]:
    table = read_table(path, "xy" if is_flat else "xyz")
    names = [name for name in "xyz" if name in table.columns]
    problems = [
        f"{table.where(number)}: {name} is empty"
        for number, row in table.rows.items()
        for name in names
        if name not in row
    ]
    columns = [[*table.numbers(name, problems).values()] for name in names]
    raise_problems(problems)
    return table, names, np.pad(columns, ((0, 3 - len(names)), (0, 0))).T


def read_points(path: str | Path, is_flat: bool = False) -> np.ndarray:
    """Read a list of points.

    Args:
        path: a CSV file with the columns ``x``, ``y`` and ``z``, in millimetres.
        is_flat: whether the points belong to a 2-D image, so that ``z`` may be left out and is then 0.

    Returns:
        ``(N, 3)`` RAS millimetres.

    Raises:
        InputError: for a missing column, or a cell that is empty or no number.
    """
    return _read_point_table(path, is_flat)[2]


def move_points(source: str | Path, target: Path, move: Move, coordinates: str = "ras", is_flat: bool = False) -> None:
    """A CSV file with the columns ``x``, ``y`` and, but for 2-D images, ``z``, in millimetres."""
    table, names, given = _read_point_table(source, is_flat)
    points = _moved(given, COORDINATES[coordinates], move).round(4).tolist()
    blank = dict.fromkeys(table.columns, "")
    write_table(
        target,
        [
            blank | row | dict(zip(names, point, strict=False))
            for row, point in zip(table.rows.values(), points, strict=True)
        ],
    )


def _surface_to_scanner(axes: list[Any], centre: Any) -> np.ndarray:
    return affine_matrix(np.array(axes, float).T @ _FREESURFER_AXES.T, np.array(centre, float))


def _gifti_to_scanner(meta: Mapping[str, str], dataspace: int) -> np.ndarray:
    """FreeSurfer's GIFTI files are in its surface space, which they call unknown. All others are in scanner space."""
    if dataspace or "VolGeomC_R" not in meta:
        return np.eye(4)
    *axes, centre = ([meta[f"VolGeom{vector}_{axis}"] for axis in "RAS"] for vector in "XYZC")
    return _surface_to_scanner(axes, centre)


def move_mesh(source: str | Path, target: Path, move: Move) -> None:
    """A GIFTI or FreeSurfer surface. The result keeps its header, so it reads into scanner space as the source did."""
    vertices, faces = read_mesh(source)
    with atomic_path(target) as partial:
        if str(source).lower().endswith(GIFTI_SUFFIXES):
            image: Any = nib.load(source)
            (points,) = image.get_arrays_from_intent("pointset")
            points.data = _moved(vertices, _gifti_to_scanner(points.meta, points.coordsys.dataspace), move).astype(
                points.data.dtype
            )
            nib.save(image, partial)
            return
        volume = nib.freesurfer.read_geometry(source, read_metadata=True)[2]
        if not volume.get("valid", "").startswith("1"):
            raise InputError(f"{source} has no volume geometry (c_ras), so its place in the scan is unknown")
        to_scanner = _surface_to_scanner([volume[f"{axis}ras"] for axis in "xyz"], volume["cras"])
        nib.freesurfer.write_geometry(
            partial, _moved(vertices, to_scanner, move), faces, "moved by monai_surfreg", volume
        )
