"""Reading triangle meshes, and spheres by name."""

from __future__ import annotations

import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from monai_surfreg.errors import InputError, reading
from monai_surfreg.geometry.sphere.icosphere import icosphere
from monai_surfreg.geometry.sphere.mesh import Sphere

MAX_VERTICES = 5_000_000
GIFTI_SUFFIXES = (".gii", ".gii.gz")


def check_vertex_count(path: str | Path, count: int) -> None:
    """Refuse a surface past the limit."""
    if count > MAX_VERTICES:
        raise InputError(f"{path} has {count:,} vertices, past the limit of {MAX_VERTICES:,}")


def read_mesh(path: str | Path) -> tuple[np.ndarray, np.ndarray]:
    """The ``(V, 3)`` coordinates and ``(F, 3)`` triangles of a GIFTI or FreeSurfer surface."""
    with reading(path, "surface mesh"):
        if str(path).lower().endswith(GIFTI_SUFFIXES):
            image: Any = nib.load(path)
            vertices, faces = image.agg_data(("pointset", "triangle"))
        else:
            vertices, faces = nib.freesurfer.read_geometry(path)
        if not (len(vertices) and len(faces)):
            raise InputError(f"{path} holds no mesh; give a surface such as a .surf.gii or lh.sphere.reg")
        check_vertex_count(path, len(vertices))
        if not np.isfinite(vertices).all() or faces.min() < 0 or faces.max() >= len(vertices):
            raise InputError(f"{path} has NaN coordinates, or triangles of vertices that do not exist")
        return vertices.astype(np.float64), faces.astype(np.int64)


def get_sphere(name: str | Path) -> Sphere:
    """One of our icospheres (``"ico6"``), or the sphere in a file. A file is read once until it changes."""
    if found := re.fullmatch(r"ico(\d)", str(name)):
        return icosphere(int(found[1]))
    with reading(name, "sphere"):
        status = Path(name).stat()
        return _read_sphere(Path(name).resolve(), status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=8)
def _read_sphere(path: Path, _modified: int, _size: int) -> Sphere:
    vertices, faces = read_mesh(path)
    try:
        return Sphere.from_mesh(vertices, faces)
    except ValueError as error:
        raise InputError(
            f"{path} is not a sphere: {error}; give the spherical surface, not a pial or inflated one"
        ) from error
