import numpy as np
import pytest
import SimpleITK as sitk

from monai_surfreg.geometry.volume.grids import affine_matrix, transform_points
from monai_surfreg.io.transforms import read_itk_affine, write_itk_affine

LPS = np.array([-1, -1, 1])


@pytest.mark.parametrize("dims", [2, 3])
def test_itk_reads_our_affine(tmp_path, dims):
    matrix = affine_matrix()
    matrix[:dims, [*range(dims), 3]] += np.random.default_rng(0).normal(0, 0.2, (dims, dims + 1))
    write_itk_affine(tmp_path / "affine.mat", matrix, dims)
    point = np.array([3.0, -5, 7])
    moved = sitk.ReadTransform(tmp_path / "affine.mat").TransformPoint((point * LPS)[:dims])
    np.testing.assert_allclose(moved, (transform_points(matrix, point) * LPS)[:dims])
    np.testing.assert_allclose(read_itk_affine(tmp_path / "affine.mat"), matrix)
