import itk
import nibabel as nib
import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.transforms import Compose, ScaleIntensityd

from monai_surfreg.data import read_displacement, read_volume
from monai_surfreg.errors import InputError
from monai_surfreg.geometry.volume.grids import Grid
from monai_surfreg.transforms import (
    ApplyDisplacement,
    ApplyDisplacementd,
    CountFolds,
    CountFoldsd,
    JacobianDeterminantd,
    SaveDisplacement,
    SaveDisplacementd,
)
from tests.helpers import random_affine, save_nifti, smooth_field


def itk_resample(moving_path, field_path, dims):
    reader = itk.ImageFileReader[itk.Image[itk.Vector[itk.F, dims], dims]].New(FileName=str(field_path))
    reader.Update()
    field = reader.GetOutput()
    warped = itk.warp_image_filter(
        itk.imread(moving_path), displacement_field=field, output_parameters_from_image=field
    )
    return itk.array_from_image(warped).T


def test_the_file_holds_lps_millimetres(tmp_path):
    field = MetaTensor(
        torch.tensor([1.0, 0, 2]).view(3, 1, 1, 1).expand(3, 4, 5, 6), affine=torch.diag(torch.tensor([1.0, 1, 3, 1]))
    )
    SaveDisplacement(tmp_path)(field)
    image = nib.load(tmp_path / "warp.nii.gz")
    assert (image.shape, image.header["intent_code"]) == ((4, 5, 6, 1, 3), 1007)
    assert image.get_fdata()[1, 2, 3, 0].tolist() == [-1, 0, 6]


@pytest.mark.parametrize("seed", range(4))
def test_itk_warps_with_our_file_as_we_do_between_oblique_grids(tmp_path, seed):
    fixed = Grid((12, 14, 10), random_affine(seed))
    moving = Grid.centred((15, 13, 16), random_affine(seed + 7)[:3, :3], fixed.centre)
    path = save_nifti(tmp_path / "moving.nii", torch.rand(moving.shape), moving.affine)
    field = SaveDisplacement(tmp_path)(MetaTensor(smooth_field(fixed.shape, 3)[0], affine=torch.tensor(fixed.affine)))
    warped = ApplyDisplacement()(read_volume(path), field)
    np.testing.assert_allclose(warped[0], itk_resample(path, tmp_path / "warp.nii.gz", 3), atol=1e-3)
    np.testing.assert_allclose(warped.affine, fixed.affine)
    np.testing.assert_allclose(read_displacement(tmp_path / "warp.nii.gz"), field, atol=1e-4)


def test_itk_warps_a_two_dimensional_image_as_we_do(tmp_path):
    affine = np.array([[0, -2.0, 0, 5], [1.5, 0, 0, -3], [0, 0, 1, 0], [0, 0, 0, 1]])
    path = save_nifti(tmp_path / "moving.nii", torch.rand(14, 12), affine)
    field = SaveDisplacement(tmp_path)(MetaTensor(smooth_field((14, 12), 3)[0], affine=torch.tensor(affine)))
    assert nib.load(tmp_path / "warp.nii.gz").shape == (14, 12, 1, 1, 2)
    np.testing.assert_allclose(
        ApplyDisplacement()(read_volume(path), field)[0], itk_resample(path, tmp_path / "warp.nii.gz", 2), atol=1e-3
    )
    np.testing.assert_allclose(read_displacement(tmp_path / "warp.nii.gz"), field, atol=1e-4)


def test_labels_keep_their_ids_and_type():
    labels = np.array([0, 17, 53, 614454277])[np.random.default_rng(0).integers(4, size=(1, 8, 8, 8))]
    warped = ApplyDisplacement()(labels, smooth_field((8, 8, 8), 2)[0])
    assert (warped.dtype, warped.unique().tolist()) == (torch.int64, [0, 17, 53, 614454277])


def test_the_dictionary_forms_compose_with_monais(tmp_path):
    field = MetaTensor(torch.zeros(3, 16, 6, 6))
    field[0] = 3
    image = MetaTensor(torch.arange(16.0).view(1, 16, 1, 1).expand(1, 16, 6, 6))
    pipeline = [
        ApplyDisplacementd("image"),
        ScaleIntensityd("image", None, None, factor=1),
        JacobianDeterminantd("warp", "det"),
    ]
    result = Compose([*pipeline, CountFoldsd("warp"), SaveDisplacementd("warp", tmp_path)])(
        {"id": "../a", "image": image, "warp": field}
    )
    assert float(result["image"][0, 10, 2, 2]) == pytest.approx(26)
    assert (result["det"] == 1).all()
    assert (result["warp_fold_count"], result["warp_fold_fraction"]) == (0, 0)
    assert [path.parent.parent for path in tmp_path.rglob("warp.nii.gz")] == [tmp_path]


def test_folds_are_counted_within_a_mask():
    field = np.zeros((2, 10, 10), np.float32)
    field[0, 5] = -3
    assert CountFolds()(field) == (10, pytest.approx(0.1))
    assert CountFolds()(field, np.indices((1, 10, 10))[1] >= 4) == (10, pytest.approx(1 / 6))


@pytest.mark.parametrize("seed", range(3))
def test_a_shrink_has_its_determinant_whatever_the_orientation(seed, tmp_path):
    field = MetaTensor(-0.1 * torch.tensor(np.indices((6, 7, 8))).float(), affine=torch.tensor(random_affine(seed)))
    SaveDisplacement(tmp_path)(field)
    data = JacobianDeterminantd("warp", names="determinant")({"warp": read_displacement(tmp_path / "warp.nii.gz")})
    np.testing.assert_allclose(data["determinant"], 0.729, atol=1e-4)
    assert CountFolds()(data["warp"]).count == 0


def test_nothing_is_overwritten_and_bad_fields_are_refused(tmp_path):
    field = SaveDisplacement(tmp_path)(MetaTensor(torch.zeros(2, 4, 4)))
    with pytest.raises(InputError, match="exists"):
        SaveDisplacement(tmp_path)(field)
    with pytest.raises(InputError, match="geometry"):
        SaveDisplacement(tmp_path)(torch.zeros(2, 4, 4), "bare.nii")
    with pytest.raises(InputError, match="NaN"):
        ApplyDisplacement()(torch.rand(1, 4, 4), field * torch.nan)
