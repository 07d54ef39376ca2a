import gzip
import shutil
import subprocess
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import torch
from monai.data import ITKReader, MetaTensor
from monai.transforms import LoadImage
from pydicom.data import get_testdata_file

from monai_surfreg import data
from monai_surfreg.cohorts.scans import load_scan
from monai_surfreg.errors import InputError
from monai_surfreg.geometry.volume.grids import affine_matrix
from monai_surfreg.geometry.volume.volume import Volume
from monai_surfreg.io.volumes import read_labels, read_mask, read_volume, write_volume
from monai_surfreg.transforms import ApplyDisplacement
from tests.helpers import random_affine, save_nifti

NIBABEL = Path(nib.__file__).parent
VALUES = np.random.default_rng(0).integers(1, 1000, (6, 7, 8)).astype(np.float32)


@pytest.mark.parametrize("name", ["a.img", "a.hdr", "a.img.gz", "a.hdr.gz"])
@pytest.mark.parametrize("kind", [nib.Spm2AnalyzeImage, nib.Nifti1Pair])
def test_a_pair_of_files_keeps_its_place_compressed_or_not(tmp_path, kind, name):
    nib.save(kind(VALUES, random_affine(1)), tmp_path / name)
    volume = read_volume(tmp_path / name)
    np.testing.assert_array_equal(volume.values[0], VALUES)
    np.testing.assert_allclose(volume.affine, random_affine(1), atol=1e-4)


def test_spms_orientation_file_is_not_passed_over(tmp_path):
    nib.save(nib.Spm2AnalyzeImage(VALUES, random_affine(1)), tmp_path / "a.img.gz")
    (tmp_path / "a.mat.gz").rename(tmp_path / "a.mat")
    with pytest.raises(InputError, match=r"orientation in a\.mat"):
        read_volume(tmp_path / "a.img.gz")


@pytest.mark.parametrize("name", ["a.mhd", "a.nhdr"])
def test_a_detached_header(tmp_path, name):
    sitk.WriteImage(sitk.ReadImage(save_nifti(tmp_path / "a.nii", VALUES, random_affine(1))), tmp_path / name)
    np.testing.assert_array_equal(read_volume(tmp_path / name).values[0], VALUES)
    np.testing.assert_allclose(read_volume(tmp_path / name).affine, random_affine(1), atol=1e-4)


def test_untested_formats_are_refused_though_itk_opens_them(tmp_path):
    paths = [NIBABEL / "tests/data/small.mnc", NIBABEL / "tests/data/minc2_1_scale.mnc"]
    for name in ("a.png", "a.tif", "a.vtk", "a.gipl"):
        sitk.WriteImage(sitk.Image(4, 5, sitk.sitkUInt8), tmp_path / name)
        paths.append(tmp_path / name)
    for path in paths:
        with pytest.raises(InputError, match=f"{path.name} is not in a supported image format"):
            read_volume(path)


@pytest.mark.parametrize(
    ("sizes", "kinds", "cause"),
    [
        ((2, 3, 4, 5), "list domain domain domain", "layers"),
        ((3, 4, 5, 6), "domain domain domain list", "time series"),
        ((4, 5, 6), "domain domain time", "time axis"),
    ],
)
def test_an_nrrd_file_with_an_axis_that_is_not_spatial(tmp_path, sizes, kinds, cause):
    header = f"NRRD0004\ntype: uchar\ndimension: {len(sizes)}\nsizes: {' '.join(map(str, sizes))}\nkinds: {kinds}\n"
    (tmp_path / "a.seg.nrrd").write_bytes(f"{header}encoding: raw\n\n".encode() + bytes(int(np.prod(sizes))))
    with pytest.raises(InputError, match=cause):
        read_labels(tmp_path / "a.seg.nrrd")


@pytest.mark.parametrize(("name", "cause"), [("siemens_dwi_0", "mosaic"), ("philips_mprage", "multi-frame")])
def test_dicom_with_many_slices_in_a_file_is_refused(tmp_path, name, cause):
    (tmp_path / "1").write_bytes(gzip.decompress((NIBABEL / f"nicom/tests/data/{name}.dcm.gz").read_bytes()))
    for path in (tmp_path, tmp_path / "1"):
        with pytest.raises(InputError, match=f"{cause}.*dcm2niix"):
            read_volume(path)


def test_one_dicom_slice_reads_as_in_pydicom(tmp_path):
    file = pydicom.dcmread(path := shutil.copy(get_testdata_file("CT_small.dcm"), tmp_path / "no_suffix"))
    volume = read_volume(path)
    np.testing.assert_array_equal(volume.values[0, ..., 0].T, file.pixel_array + file.RescaleIntercept)
    np.testing.assert_allclose(volume.affine[:3, 3] * (-1, -1, 1), file.ImagePositionPatient)


@pytest.mark.parametrize(
    ("heights", "last", "cause"),
    [
        ([0, 5, 10, 0, 5, 10], {}, "several slices at one position"),
        ([0, 2.5, 5, 10, 15], {}, "2.5 to 5 mm apart.*dcm2niix"),
        ([0, 5, 10], {"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}, "several orientations"),
    ],
)
def test_slices_that_are_no_even_stack_are_refused_with_the_cause(tmp_path, heights, last, cause):
    file = pydicom.dcmread(get_testdata_file("CT_small.dcm"))
    for number, height in enumerate(heights, 1):
        file.ImagePositionPatient, file.InstanceNumber = [0, 0, height], number
        file.update(last if number == len(heights) else {})
        file.save_as(tmp_path / f"{number}.dcm")
    with pytest.raises(InputError, match=cause):
        read_volume(tmp_path)


def save_scaled(path, values, dtype):
    nib.save(nib.Nifti1Image(values, np.eye(4), dtype=dtype), path)
    assert nib.load(path).dataobj.slope != 1
    return path


@pytest.mark.parametrize(("highest", "dtype"), [(207, np.int16), (14175, np.int16), (207, np.uint8)])
def test_labels_and_masks_that_were_saved_with_a_slope(tmp_path, highest, dtype):
    ids = np.linspace(0, highest, VALUES.size).round().reshape(VALUES.shape)
    path = save_scaled(tmp_path / "a.nii", ids, dtype)
    np.testing.assert_array_equal(read_labels(path).values[0], ids)
    np.testing.assert_array_equal(read_mask(path).values[0], ids > 0)
    with pytest.raises(InputError, match="fractions"):
        read_labels(save_scaled(tmp_path / "soft.nii", VALUES / 999, dtype))


def test_a_cropped_label_map_is_padded_with_background(tmp_path):
    scan = save_nifti(tmp_path / "scan.nii", VALUES, random_affine(1))
    nib.save(nib.load(scan).slicer[1:4, :5, 2:].as_reoriented([[2, -1], [0, 1], [1, -1]]), tmp_path / "part.nii")
    expected = np.pad(VALUES[1:4, :5, 2:], ((1, 2), (0, 2), (2, 0)))
    np.testing.assert_array_equal(load_scan(scan, tmp_path / "part.nii")["label"].values[0], expected)
    for shift in (0.5, 4):  # between the scan's voxels, and partly outside them
        moved = save_nifti(tmp_path / "moved.nii", VALUES[:3], random_affine(1) @ affine_matrix(1, (shift, 0, 0)))
        with pytest.raises(InputError, match="not on the grid"):
            load_scan(scan, moved)


def test_a_metatensor_in_lps_lies_where_its_file_does(tmp_path):
    path = save_nifti(tmp_path / "a.nii", VALUES, random_affine(1))
    scan = LoadImage(reader=ITKReader(affine_lps_to_ras=False), ensure_channel_first=True)(path)
    field = MetaTensor(torch.zeros(3, *VALUES.shape), meta=scan.meta)
    warped = Volume.from_tensor(ApplyDisplacement()(data.read_volume(path), field))
    np.testing.assert_allclose(warped.affine, random_affine(1), atol=1e-4)
    np.testing.assert_allclose(warped.values[0], VALUES, atol=0.1)
    with pytest.raises(InputError, match="space scanner-xyz"):
        Volume.from_tensor(MetaTensor(scan.as_tensor(), meta={"space": "scanner-xyz"}))


@pytest.mark.parametrize("codes", [(4, 4), (1, 3), (0, 2)])
def test_what_is_put_on_a_grid_keeps_its_form_codes(tmp_path, codes):
    image = nib.Nifti1Image(VALUES, np.eye(4))
    image.set_qform(np.eye(4), codes[0])
    image.set_sform(np.eye(4), codes[1])
    nib.save(image, tmp_path / "template.nii")
    field = Volume.from_tensor(data.read_volume(tmp_path / "template.nii")).with_batch(torch.zeros(1, 3, 6, 7, 8))
    data.write_displacement(tmp_path / "warp.nii", data.volumes.to_metatensor(field))
    warped = ApplyDisplacement()(MetaTensor(VALUES[None]), data.read_displacement(tmp_path / "warp.nii"))
    data.write_volume(tmp_path / "warped.nii", warped)
    header = nib.load(tmp_path / "warped.nii").header
    assert (header["qform_code"], header["sform_code"]) == codes


@pytest.mark.real_data
def test_a_warped_label_volume_keeps_workbenchs_names_and_colours(tmp_path):
    table = "hippocampus\n1 220 216 20 255\n"
    (tmp_path / "names.txt").write_text(table)
    save_nifti(tmp_path / "ids.nii", np.int16(VALUES > 500))
    subprocess.run(["wb_command", "-volume-label-import", "ids.nii", "names.txt", "a.nii"], cwd=tmp_path, check=True)
    labels = read_labels(tmp_path / "a.nii")
    write_volume(tmp_path / "b.nii", labels.warped_by(labels.with_batch(torch.zeros(1, 3, 6, 7, 8))))
    subprocess.run(["wb_command", "-volume-label-export-table", "b.nii", "1", "b.txt"], cwd=tmp_path, check=True)
    assert (tmp_path / "b.txt").read_text() == table


@pytest.mark.parametrize("shape", [(20, 20, 20), (20, 20, 1), (20, 20)])
def test_the_background_is_zero_unless_it_is_negative(shape):
    noise = torch.randn(1, *shape)
    assert Volume(noise, np.eye(4)).background == Volume(noise.abs() + 5, np.eye(4)).background == 0
    assert Volume(0.1 * noise - 2, np.eye(4)).background == pytest.approx(-2, abs=0.05)
    chest = 10 * noise + 40
    chest[:, 5:15, 5:15] -= 1040
    assert Volume(chest, np.eye(4)).background == pytest.approx(-1000, abs=5)


def test_the_backgrounds_of_real_scans(real_data):
    for name in ("lung/baseline", "lung/followup", "abdomen/ct", "heads/cmtk2_ct"):
        assert read_volume(real_data / f"everyday/{name}.nii.gz").background == pytest.approx(-1000, abs=40)
    for name in ("abdomen/mr", "heads/cmtk1_pet"):
        assert read_volume(real_data / f"everyday/{name}.nii.gz").background == 0


def test_apply_displacement_fills_with_zero_or_repeats_the_edge():
    air, field = torch.full((1, 4, 4), -1000.0), torch.full((2, 4, 4), 9.0)
    assert (ApplyDisplacement()(air, field) == 0).all()
    assert (ApplyDisplacement(fill=None)(air + torch.eye(4), field) == -999).all()
