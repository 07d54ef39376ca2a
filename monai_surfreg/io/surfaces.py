"""Reading and writing values on a cortical hemisphere."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
import torch
from torch import Tensor

from monai_surfreg.errors import InputError, reading
from monai_surfreg.io.meshes import GIFTI_SUFFIXES, check_vertex_count, get_sphere
from monai_surfreg.runtime.files import atomic_path

HEMISPHERES = ("left", "right")
MAX_SURFACE_VALUES = 2**28
SurfaceFiles = str | Path | Sequence[str | Path] | Mapping[str, str | Path]
_Maps = tuple[np.ndarray, list[str]]


class SurfaceMaps(NamedTuple):
    """Values on a hemisphere.

    Attributes:
        values: ``(C, V)``: float32 with NaN where a vertex has no value, or int64 for labels.
        names: of each channel; empty where it has none.
        path: the first file that they were read from.
    """

    values: Tensor
    names: list[str]
    path: str


def parse_hemisphere(text: str) -> str:
    """``L``, ``lh``, ``Left`` and the like as ``"left"`` or ``"right"``."""
    for name in HEMISPHERES:
        if str(text).strip().lower() in (name, name[0], f"{name[0]}h"):
            return name
    raise InputError(f"the hemisphere is {text!r}, but must be left or right (or L, R, lh, rh)")


def _read_gifti(path: Path) -> _Maps:
    image: Any = nib.load(path)
    intents = [nib.nifti1.intent_codes.label[array.intent] for array in image.darrays]
    if "pointset" in intents or "node index" in intents or not intents:
        raise InputError(f"{path} holds a mesh or sparse data, not a value for each vertex")
    maps = [array.data.reshape(len(array.data), -1).T for array in image.darrays]
    names = [
        array.meta.get("Name", "") if len(rows) == 1 else ""
        for array, rows in zip(image.darrays, maps, strict=True)
        for _ in rows
    ]
    values = np.concatenate(maps).astype(np.int64 if set(intents) == {"label"} else np.float32)
    return values, [re.sub(r"^#\d+$", "", name) for name in names]  # Workbench numbers the maps that have no name


def _read_cifti(path: Path, hemisphere: str | None) -> _Maps:
    # As plain NIfTI-2, since nibabel's CIFTI class refuses the zero voxel sizes of HCP's own files.
    image: Any = nib.Nifti2Image.from_filename(path, mmap=False) if nib.Nifti2Image.path_maybe_image(path)[0] else None
    headers = (
        [extension.get_content() for extension in image.header.extensions if extension.get_code() == 32]
        if image
        else []
    )
    if not headers:
        raise InputError(f"{path} is a volume, not a CIFTI file of surface values")
    maps, models = headers[0].get_axis(0), headers[0].get_axis(1)
    if not isinstance(models, nib.cifti2.BrainModelAxis) or not hasattr(maps, "name") or isinstance(maps, type(models)):
        raise InputError(
            f"{path} is a parcellated or time-series CIFTI; give a dense one (.dscalar.nii or .dlabel.nii)"
        )
    if hemisphere is None:
        raise InputError(f"{path} is a CIFTI file, which can hold both hemispheres; say which one to read")
    structure = f"CIFTI_STRUCTURE_CORTEX_{hemisphere.upper()}"
    if structure not in models.nvertices:
        raise InputError(f"{path} holds no {hemisphere} cortex")
    check_vertex_count(path, models.nvertices[structure])
    _check_size(path, image.shape)
    columns, is_label = models.name == structure, isinstance(maps, nib.cifti2.LabelAxis)
    values = np.full(
        (len(maps), models.nvertices[structure]), 0 if is_label else np.nan, np.int64 if is_label else np.float32
    )
    values[:, models.vertex[columns]] = np.asarray(image.dataobj)[0, 0, 0, 0][:, columns]
    return values, [str(name) for name in maps.name]


def _check_size(path: Path, shape: Sequence[int]) -> None:
    if math.prod(map(int, shape)) > MAX_SURFACE_VALUES:
        raise InputError(
            f"{path} claims the shape {tuple(map(int, shape))}, past the limit of {MAX_SURFACE_VALUES:,} values"
        )


def _read_freesurfer(path: Path) -> _Maps:
    if path.suffix == ".annot":
        return nib.freesurfer.read_annot(path)[0].astype(np.int64)[None], [""]
    if path.suffix in (".mgh", ".mgz"):
        image: Any = nib.load(path)
        _check_size(path, image.shape)
        values = np.asarray(image.dataobj, np.float32).reshape(math.prod(image.shape[:3]), -1, order="F").T
        return values, [""] * len(values)
    with path.open("rb") as stream:  # nibabel would read any other file as an obsolete format without a signature
        if stream.read(3) != b"\xff\xff\xff":
            raise InputError(f"{path} is not a GIFTI, CIFTI or FreeSurfer file of values for each vertex")
    name = re.fullmatch(r"[lr]h\.(.+)", path.name)
    return nib.freesurfer.read_morph_data(path).astype(np.float32)[None], [name[1] if name else ""]


def read_maps(path: str | Path, hemisphere: str | None = None) -> _Maps:
    """The ``(C, V)`` values of a GIFTI, CIFTI or FreeSurfer file, and the name of each map."""
    name = str(path).lower()
    with reading(path, "surface map"):
        if name.endswith(GIFTI_SUFFIXES):
            values, names = _read_gifti(Path(path))
        elif name.endswith((".nii", ".nii.gz")):
            values, names = _read_cifti(Path(path), hemisphere)
        else:
            values, names = _read_freesurfer(Path(path))
    check_vertex_count(path, values.shape[1])
    return values, names


def _read_mask(path: str | Path, hemisphere: str | None, count: int) -> np.ndarray:
    if str(path).endswith(".label"):
        with reading(path, f"FreeSurfer label of {count:,} vertices"):
            mask = np.zeros(count, bool)
            mask[nib.freesurfer.read_label(path)] = True
            return mask
    mask = read_maps(path, hemisphere)[0][0] > 0
    if len(mask) != count:
        raise InputError(f"the mask {path} has {len(mask):,} vertices, but the sphere has {count:,}")
    return mask


def read_surface(
    files: SurfaceFiles, sphere: str | Path | None, hemisphere: str | None = None, mask: str | Path | None = None
) -> SurfaceMaps:
    """The channels of one file, of several, or of a mapping from channel name to file.

    Args:
        sphere: the spherical mesh of these vertices. A vertex count does not identify a mesh, so it is never guessed.
        hemisphere: needed for CIFTI, and for mirroring.
        mask: a map that is positive on the cortex, or a FreeSurfer ``.label``. Other vertices become NaN.
    """
    paths = (
        list(files.values())
        if isinstance(files, Mapping)
        else [files]
        if isinstance(files, str | Path)
        else list(files)
    )
    if sphere is None:
        raise InputError(f"{paths[0]} comes without a sphere; name the spherical mesh that its vertices belong to")
    hemisphere = parse_hemisphere(hemisphere) if hemisphere else None
    count = len(get_sphere(sphere).vertices)
    maps = [read_maps(path, hemisphere) for path in paths]
    for path, (values, _) in zip(paths, maps, strict=True):
        if values.shape[1] != count:
            raise InputError(f"{path} has {values.shape[1]:,} vertices, but its sphere {sphere} has {count:,}")
        if isinstance(files, Mapping) and len(values) != 1:
            raise InputError(f"{path} holds {len(values)} maps, but is given as one named channel")
    surface = torch.cat([torch.from_numpy(values) for values, _ in maps])
    if surface.is_floating_point():
        surface.nan_to_num_(torch.nan, torch.nan, torch.nan)
    if mask is not None:
        surface.masked_fill_(
            torch.from_numpy(~_read_mask(mask, hemisphere, count)), torch.nan if surface.is_floating_point() else 0
        )
    names = list(files) if isinstance(files, Mapping) else [name for _, names in maps for name in names]
    return SurfaceMaps(surface, names, str(paths[0]))


def write_surface(
    path: str | Path, surface: Tensor, names: Sequence[str] | None = None, hemisphere: str | None = None
) -> None:
    """Write ``(C, V)`` values as GIFTI: floats as float32 maps, and integers as labels with a colour table."""
    if not str(path).endswith(GIFTI_SUFFIXES) or surface.ndim != 2:
        raise InputError(
            f"cannot write shape {tuple(surface.shape)} to {path}; it takes (channels, vertices) and a .gii name"
        )
    values = surface.detach().cpu().numpy()
    image = nib.GiftiImage(
        meta=nib.gifti.GiftiMetaData(
            {"AnatomicalStructurePrimary": f"Cortex{hemisphere.title()}"} if hemisphere else {}
        )
    )
    dtype, intent = (
        (np.float32, "NIFTI_INTENT_SHAPE") if surface.is_floating_point() else (np.int32, "NIFTI_INTENT_LABEL")
    )
    if dtype is np.int32:
        if not np.array_equal(values, values.astype(np.int32)):
            raise InputError(f"cannot write {path}: GIFTI holds label ids only up to {2**31 - 1:,}")
        for key in np.unique(values).astype(int).tolist():
            red, green, blue = np.random.default_rng(abs(key)).random(3).tolist()
            label: Any = nib.gifti.GiftiLabel(key, red, green, blue, float(key != 0))
            label.label = str(key) if key else "???"  # Workbench's name for no label
            image.labeltable.labels.append(label)
    for row, name in zip(values, names or [""] * len(values), strict=True):
        image.add_gifti_data_array(
            nib.gifti.GiftiDataArray(row.astype(dtype), intent, meta={"Name": name} if name else None)
        )
    with atomic_path(path) as partial:
        nib.save(image, partial)
