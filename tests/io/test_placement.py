import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from monai_surfreg.cohorts.scans import load_pair
from monai_surfreg.errors import InputError
from monai_surfreg.geometry.volume.grids import affine_matrix
from monai_surfreg.io.volumes import read_volume, write_volume
from tests.helpers import random_affine

VALUES = np.random.default_rng(0).random((6, 7, 8), np.float32)
AFFINE = random_affine(1)
SHEARED = AFFINE @ affine_matrix([[1, 0, 0], [0, 1, 0.3], [0, 0, 1]])
OTHER_QFORMS = {
    "same": AFFINE,
    "shifted": affine_matrix(1, (0, 2, 0)) @ AFFINE,
    "turned": affine_matrix(Rotation.from_rotvec([0, 0.05, 0]).as_matrix() @ AFFINE[:3, :3], AFFINE[:3, 3]),
    "mirrored": AFFINE @ affine_matrix((1, 1, -1)),
}


def save(path, qform, qform_code, sform, sform_code):
    image = nib.Nifti1Image(VALUES, None)
    image.set_qform(qform, qform_code)
    image.set_sform(sform, sform_code)
    nib.save(image, path)
    return path


def itk_agrees(path):
    image = sitk.ReadImage(path)
    lps = affine_matrix(np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing(), image.GetOrigin())
    return np.allclose(affine_matrix((-1, -1, 1)) @ lps, read_volume(path).affine, atol=1e-3)


@pytest.mark.parametrize("qform", OTHER_QFORMS)
@pytest.mark.parametrize("codes", [(0, 0), (1, 0), (0, 2), (1, 1), (2, 1), (1, 2), (4, 4)], ids=str)
def test_a_scan_is_refused_exactly_if_itk_places_it_elsewhere(tmp_path, caplog, qform, codes):
    path = save(tmp_path / "a.nii", OTHER_QFORMS[qform], codes[0], AFFINE, codes[1])
    if itk_agrees(path):
        assert load_pair({"moving": path, "fixed": path})["fixed"].form_codes == codes
    else:
        with pytest.raises(InputError, match=r"a\.nii has .*qform and .*sform"):
            load_pair({"moving": path, "fixed": path})
    assert not caplog.text


def test_the_rounding_of_a_quaternion_is_no_disagreement(tmp_path):
    affine = affine_matrix(Rotation.from_rotvec([0, 0, np.pi - 8e-4]).as_matrix(), (90, 100, -80))
    path = save(tmp_path / "a.nii", affine, 1, affine, 2)
    assert np.abs(nib.load(path).get_qform() - affine).max() > 1e-4
    np.testing.assert_allclose(load_pair({"moving": path, "fixed": path})["fixed"].affine, affine, atol=1e-6)


def test_a_clear_placement_that_itk_cannot_follow_is_kept_and_named(tmp_path, caplog):
    nib.save(nib.Spm2AnalyzeImage(VALUES, AFFINE), tmp_path / "spm.img")
    save(tmp_path / "tilt.nii", SHEARED, 1, SHEARED, 1)
    save(tmp_path / "sizes.nii", np.eye(4), 0, AFFINE, 2)
    for name, cause, affine in [
        ("spm.img", "is Analyze", AFFINE),
        ("tilt.nii", "has a sheared grid", SHEARED),
        ("sizes.nii", "has other voxel sizes", AFFINE),
    ]:
        assert not itk_agrees(tmp_path / name)
        pair = load_pair({"moving": tmp_path / name, "fixed": tmp_path / name})
        np.testing.assert_allclose(pair["fixed"].affine, affine, atol=1e-4)
        assert f"{name} {cause}" in caplog.text


def test_itk_refuses_our_sheared_output_instead_of_misplacing_it(tmp_path):
    write_volume(tmp_path / "out.nii", read_volume(save(tmp_path / "a.nii", SHEARED, 1, SHEARED, 1)))
    np.testing.assert_allclose(nib.load(tmp_path / "out.nii").affine, SHEARED, atol=1e-4)
    with pytest.raises(RuntimeError, match="orthonormal"):
        sitk.ReadImage(tmp_path / "out.nii")
