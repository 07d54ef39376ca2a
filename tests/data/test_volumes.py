import itk
import nibabel as nib
import numpy as np
import pytest
import torch

from monai_surfreg.cohorts.scans import load_scan
from monai_surfreg.data import read_labels, read_volume
from monai_surfreg.errors import InputError
from monai_surfreg.registration.scan import scale_intensity
from tests.helpers import random_affine, save_nifti

VALUES = np.random.default_rng(0).integers(1, 1000, (6, 7, 8)).astype(np.float32)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.mgz", "a.mha", "a.nrrd"])
def test_every_format_gives_the_same_scan(tmp_path, name):
    source = save_nifti(tmp_path / "source.nii", VALUES, random_affine(1))
    if name.endswith(("mha", "nrrd")):
        itk.imwrite(itk.imread(source), tmp_path / name)
    else:
        nib.save(nib.load(source), tmp_path / name)
    volume = read_volume(tmp_path / name)
    np.testing.assert_array_equal(volume[0], VALUES)
    np.testing.assert_allclose(volume.affine, random_affine(1), atol=1e-4)


def test_big_endian_scaled_integers_with_a_fourth_axis(tmp_path):
    image = nib.Nifti1Image(VALUES[..., None], np.eye(4), nib.Nifti1Header(endianness=">"), dtype=">i2")
    nib.save(image, tmp_path / "a.nii")
    np.testing.assert_allclose(read_volume(tmp_path / "a.nii")[0], VALUES, atol=0.05)


def test_broken_scans_are_named_with_their_cause(tmp_path):
    whole = save_nifti(tmp_path / "whole.nii", VALUES).read_bytes()
    (tmp_path / "cut.nii").write_bytes(whole[:-100])
    header = nib.Nifti1Header()
    header.set_data_shape((30_000,) * 3)
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(100))
    (tmp_path / "notes.txt").write_text("no image")
    save_nifti(tmp_path / "series.nii", np.stack([VALUES] * 2, -1))
    save_nifti(tmp_path / "flat.nii", np.ones_like(VALUES))
    save_nifti(tmp_path / "rgb.nii", np.zeros((4, 4, 4), [(channel, "u1") for channel in "RGB"]))
    causes = {"cut.nii": "not a readable", "huge.nii": "limit", "notes.txt": "format", "series.nii": "time series"}
    for name, cause in (causes | {"flat.nii": "constant", "rgb.nii": "colour", "absent.nii": "does not exist"}).items():
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            load_scan(tmp_path / name)


def test_labels_must_be_whole_and_on_the_scans_grid(tmp_path):
    scan = save_nifti(tmp_path / "scan.nii", VALUES)
    with pytest.raises(InputError, match="fractions"):
        read_labels(save_nifti(tmp_path / "soft.nii", VALUES / 7))
    with pytest.raises(InputError, match=r"\(5, 7, 8\) and \(6, 7, 8\)"):
        load_scan(scan, save_nifti(tmp_path / "small.nii", VALUES[1:]))
    with pytest.raises(InputError, match="affines differ"):
        load_scan(scan, save_nifti(tmp_path / "moved.nii", VALUES, random_affine(0)))
    nib.save(nib.load(scan).as_reoriented([[2, -1], [0, 1], [1, -1]]), tmp_path / "reordered.nii")
    np.testing.assert_array_equal(load_scan(scan, tmp_path / "reordered.nii")["label"].values[0], VALUES)


def test_nan_is_background_in_a_scan_and_outside_in_a_mask(tmp_path):
    inside = VALUES > 500
    scan = save_nifti(tmp_path / "scan.nii", np.where(inside, VALUES, np.nan))
    volumes = load_scan(scan, mask=save_nifti(tmp_path / "mask.nii", np.where(inside, 1, np.nan)))
    np.testing.assert_array_equal(volumes["mask"].values[0], inside)
    np.testing.assert_array_equal(volumes["image"].values[0], np.where(inside, VALUES, VALUES[inside].min()))


def test_scaling_ignores_units_background_level_and_outliers():
    brain = torch.rand(20, 20, 20) + 1
    expected = scale_intensity(torch.nn.functional.pad(brain, (2,) * 6))
    torch.testing.assert_close(
        scale_intensity(torch.nn.functional.pad(900 * brain - 1300, (2,) * 6)), expected, atol=1e-4, rtol=0
    )
    brain[5, 5, :] = 100
    assert (scale_intensity(torch.nn.functional.pad(brain, (2,) * 6)) - expected).abs().median() < 0.01


def test_real_files_read_as_nibabel_reads_them(real_data):
    for name in ("chris_PD.nii.gz", "ixi_norm.mgz", "fmri_pitch.nii.gz", "anatomical.nii"):
        volume, image = read_volume(real_data / "volume_formats" / name), nib.load(real_data / "volume_formats" / name)
        np.testing.assert_allclose(volume[0], image.get_fdata(), rtol=1e-6)
        np.testing.assert_allclose(volume.affine, image.affine)
    assert read_volume(real_data / "volume_formats/CT_2D_head_fixed.mha").ndim == 3
