"""The formats that SimpleITK reads for us: MetaImage, NRRD and DICOM. Affines here lead to LPS millimetres."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from monai_surfreg.errors import InputError

_MAX_SLICE_OFFSET = 0.1  # how far a slice may lie from its place in an even stack, as a share of the slice distance


def read_with_itk(path: Path, check_shape: Callable[[Sequence[int]], None]) -> tuple[np.ndarray, np.ndarray]:
    """Read an image file or a DICOM folder.

    Args:
        path: the file, or a folder with one series.
        check_shape: called with the shape in the header before any value is read; it raises to refuse the file.

    Returns:
        The values, spatial axes first, and their affine.

    Raises:
        InputError: for an unknown format, several series, or slices that are no even stack.
    """
    names = _series_in(path) if path.is_dir() else [str(path)]
    if not sitk.ImageFileReader.GetImageIOFromFileName(names[0]):
        raise InputError(f"{path} is not in a known image format; use NIfTI, .mgz, .mha, .nrrd or a DICOM folder")
    reader = sitk.ImageFileReader()
    reader.SetFileName(names[0])
    reader.ReadImageInformation()
    shape = list(reader.GetSize())
    check_shape(shape + [count for count in (len(names), reader.GetNumberOfComponents()) if count > 1])
    if len(names) == 1:
        return _values_and_affine(reader.Execute())
    if reader.GetNumberOfComponents() > 1 or shape[2] > 1:
        raise InputError(f"{path} is a time series or a colour image; extract one volume from it")
    return _read_slices(path, names)


def _series_in(folder: Path) -> list[str]:
    series = sitk.ImageSeriesReader.GetGDCMSeriesIDs(str(folder))
    if len(series) != 1:
        raise InputError(f"{folder} holds {len(series)} DICOM series; give a folder with exactly one")
    return list(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder), series[0]))


def _read_slices(folder: Path, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Left alone, ITK would round all slices to the first one's type, close gaps, and straighten a tilted stack."""
    reader = sitk.ImageSeriesReader()
    reader.SetFileNames(names)
    reader.SetOutputPixelType(sitk.sitkFloat32)
    reader.MetaDataDictionaryArrayUpdateOn()
    values, affine = _values_and_affine(reader.Execute())
    positions = np.array([reader.GetMetaData(index, "0020|0032").split("\\") for index in range(len(names))], float)
    even, step = np.linspace(positions[0], positions[-1], len(names), retstep=True)
    if not np.linalg.norm(positions - even, axis=1).max() < _MAX_SLICE_OFFSET * np.linalg.norm(step):
        raise InputError(f"{folder} has unevenly spaced slices: some are missing or damaged, or it is a time series")
    affine[:3, 2], affine[:3, 3] = step, positions[0]
    return values, affine


def _values_and_affine(image: sitk.Image) -> tuple[np.ndarray, np.ndarray]:
    dims, components = min(image.GetDimension(), 3), image.GetNumberOfComponentsPerPixel()
    affine = np.eye(4)
    direction = np.reshape(image.GetDirection(), (image.GetDimension(), -1))
    affine[:dims, :dims] = (direction * image.GetSpacing())[:dims, :dims]
    affine[:dims, 3] = image.GetOrigin()[:dims]
    array = sitk.GetArrayFromImage(image)
    if components > 1:  # as NIfTI keeps them: on the fifth axis
        array = np.moveaxis(array, -1, 0).reshape(components, *[1] * (5 - array.ndim), *array.shape[:-1])
    return array.T, affine
