"""Reading and writing scans and label maps.

MONAI's ``LoadImage`` is not used: it can take an unset qform over a valid sform, and through ITK it accepts a
truncated NIfTI file.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import torch
from isal import igzip
from torch import Tensor

from monai_surfreg.errors import InputError, reading
from monai_surfreg.geometry.volume.grids import affine_matrix
from monai_surfreg.geometry.volume.volume import Volume
from monai_surfreg.runtime.files import atomic_path

MAX_VOXELS = 1024**3
RAS_TO_LPS = affine_matrix([-1, -1, 1])
_NIBABEL_SUFFIXES = (".nii", ".nii.gz", ".mgz", ".mgh", ".hdr", ".img")
VOLUME_SUFFIXES = (*_NIBABEL_SUFFIXES[:-1], ".mha", ".mhd", ".nrrd", ".nhdr")
_MILLIMETRES = {"meter": 1e3, "micron": 1e-3}


def read_array(path: str | Path, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """All the values of an image file or a DICOM folder, spatial axes first, and their affine."""
    with reading(path, kind):
        array, affine = (_read_nibabel if str(path).lower().endswith(_NIBABEL_SUFFIXES) else _read_itk)(Path(path))
    if array.dtype.kind not in "biuf":
        raise InputError(f"{path} holds colour or complex values; convert it to one real value a voxel")
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise InputError(f"{path} has no valid voxel size or orientation; mend its header")
    return array, affine


def _check_size(path: Path, shape: Sequence[int]) -> None:
    if math.prod(map(int, shape)) > MAX_VOXELS:
        raise InputError(f"{path} claims the shape {tuple(map(int, shape))}, past the limit of {MAX_VOXELS:,} voxels")


def _read_nibabel(path: Path) -> tuple[np.ndarray, np.ndarray]:
    image: Any = nib.load(path, mmap=False)
    _check_size(path, image.shape)
    unit = image.header.get_xyzt_units()[0] if isinstance(image, nib.Nifti1Pair) else "mm"
    affine = affine_matrix(_MILLIMETRES.get(unit, 1.0)) @ image.affine
    if path.suffix.lower() not in (".gz", ".mgz"):
        return np.asarray(image.dataobj), affine
    with igzip.open(path) as stream:  # several times as fast as the zlib that nibabel would use
        return np.asarray(type(image).from_stream(stream).dataobj), affine


def _read_itk(path: Path) -> tuple[np.ndarray, np.ndarray]:
    from monai_surfreg.io.itk_images import read_with_itk  # noqa: PLC0415 - NIfTI works without ITK

    array, affine = read_with_itk(path, lambda shape: _check_size(path, shape))
    return array, RAS_TO_LPS @ affine


def _read_single(path: str | Path, kind: str) -> tuple[np.ndarray, np.ndarray]:
    array, affine = read_array(path, kind)
    if math.prod(array.shape[3:]) > 1:
        raise InputError(f"{path} has shape {array.shape}: a time series or a colour image; extract one volume from it")
    if sum(size > 1 for size in array.shape) < 2:
        raise InputError(f"{path} has shape {array.shape}, which is neither a slice nor a volume")
    return array.reshape(array.shape[:3], order="F"), affine


def read_volume(path: str | Path, fill: float | None = None) -> Volume:
    """A scan as float32 in its own units. NaN and infinite voxels become ``fill``, by default the lowest value."""
    array, affine = _read_single(path, "scan")
    is_whole, array = array.dtype.kind != "f", array.astype(np.float32)
    if not is_whole and not (finite := np.isfinite(array)).all():
        array[~finite] = array[finite].min() if fill is None and finite.any() else fill or 0
    return Volume.from_array(array[None], affine, path)


def read_labels(path: str | Path) -> Volume:
    """A label map as int32. NaN voxels become background."""
    array, affine = _read_single(path, "label map")
    if array.dtype.kind == "f":
        array = np.nan_to_num(array)
        if np.abs(array - array.round()).max() > 1e-3:
            raise InputError(f"{path} holds fractions, so it is no label map; resample labels by nearest neighbour")
        array = array.round()
    if max(int(array.max()), -int(array.min())) >= 2**31:
        raise InputError(f"{path} holds label ids past the limit of {2**31 - 1:,}")
    return Volume.from_array(array.astype(np.int32)[None], affine, path)


def write_nifti(path: str | Path, array: np.ndarray, affine: np.ndarray, intent: str = "none") -> None:
    """Write ``.nii`` or ``.nii.gz`` with the same qform and sform, but for any shear, which a qform cannot hold."""
    if not str(path).endswith((".nii", ".nii.gz")):
        raise InputError(f"{path} must end in .nii or .nii.gz")
    image = nib.Nifti1Image(array, affine, dtype=array.dtype)
    image.set_qform(affine, "scanner")
    image.set_sform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.header.set_intent(intent)
    # zlib would take longer over a 1 mm field than the registration does.
    with atomic_path(path) as partial, partial.open("wb") as file:
        name = Path(path).name
        with igzip.IGzipFile(name, "wb", 1, file) if name.endswith(".gz") else file as stream:
            image.to_stream(stream)


def to_file_order(values: Tensor) -> np.ndarray:
    """The same values with the first axis fastest in memory, as NIfTI stores them. torch transposes fastest."""
    return values.detach().permute(*reversed(range(values.ndim))).contiguous().cpu().numpy().T


def write_volume(path: str | Path, volume: Volume) -> None:
    """Write a one-channel volume: float32, or for labels the narrowest usual integer type that holds them."""
    values = volume.values[0]
    dtype = torch.float32
    if not values.is_floating_point():
        lowest, highest = map(int, values.aminmax())
        types = (torch.uint8, torch.int16, torch.int32, torch.int64)
        dtype = next(dtype for dtype in types if torch.iinfo(dtype).min <= lowest and highest <= torch.iinfo(dtype).max)
    write_nifti(path, to_file_order(values.to(dtype)), volume.affine)
