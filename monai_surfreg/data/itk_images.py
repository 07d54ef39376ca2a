"""The formats that ITK reads for us: MetaImage, NRRD and DICOM. Affines here lead to LPS millimetres."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import itk
import numpy as np

from monai_surfreg.errors import InputError

_MOST_SLICE_OFFSET = 0.1  # of the distance between slices


def read_with_itk(path: Path, check_shape: Callable[[Sequence[int]], None]) -> tuple[np.ndarray, np.ndarray]:
    """The values of a file or a DICOM folder, spatial axes first, and their affine. The shape is checked beforehand."""
    names = _series_in(path) if path.is_dir() else [str(path)]
    header = itk.ImageIOFactory.CreateImageIO(names[0], itk.CommonEnums.IOFileMode_ReadMode)
    if header is None:
        raise InputError(f"{path} is not in a known image format; use NIfTI, .mgz, .mha, .nrrd or a DICOM folder")
    header.SetFileName(names[0])
    header.ReadImageInformation()
    shape = [header.GetDimensions(axis) for axis in range(header.GetNumberOfDimensions())]
    check_shape(shape + [count for count in (len(names), header.GetNumberOfComponents()) if count > 1])
    if len(names) == 1:
        return _values_and_affine(itk.imread(names[0], itk.D, fallback_only=True))
    if header.GetNumberOfComponents() > 1 or shape[2] > 1:
        raise InputError(f"{path} is a time series or a colour image; extract one volume from it")
    return _read_slices(path, names)


def _series_in(folder: Path) -> list[str]:
    finder = itk.GDCMSeriesFileNames.New(Directory=str(folder))
    series = finder.GetSeriesUIDs()
    if len(series) != 1:
        raise InputError(f"{folder} holds {len(series)} DICOM series; give a folder with exactly one")
    return list(finder.GetFileNames(series[0]))


def _read_slices(folder: Path, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """``itk.imread`` would round all slices to the first one's type, close gaps, and straighten a tilted stack."""
    reader = itk.ImageSeriesReader[itk.Image[itk.F, 3]].New(FileNames=names, ImageIO=itk.GDCMImageIO.New())
    reader.Update()
    values, affine = _values_and_affine(reader.GetOutput())
    positions = np.array([tags["0020|0032"].split("\\") for tags in reader.GetMetaDataDictionaryArray()], float)
    even, step = np.linspace(positions[0], positions[-1], len(names), retstep=True)
    if not np.linalg.norm(positions - even, axis=1).max() < _MOST_SLICE_OFFSET * np.linalg.norm(step):
        raise InputError(f"{folder} has unevenly spaced slices: some are missing or damaged, or it is a time series")
    affine[:3, 2], affine[:3, 3] = step, positions[0]
    return values, affine


def _values_and_affine(image: Any) -> tuple[np.ndarray, np.ndarray]:
    dims, components = min(image.GetImageDimension(), 3), image.GetNumberOfComponentsPerPixel()
    affine = np.eye(4)
    affine[:dims, :dims] = (itk.array_from_matrix(image.GetDirection()) * image.GetSpacing())[:dims, :dims]
    affine[:dims, 3] = np.array(image.GetOrigin())[:dims]
    array = itk.array_from_image(image)
    if components > 1:  # as NIfTI keeps them: on the fifth axis
        array = np.moveaxis(array, -1, 0).reshape(components, *[1] * (5 - array.ndim), *array.shape[:-1])
    return array.T, affine
