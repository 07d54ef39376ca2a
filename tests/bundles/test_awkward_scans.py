"""Scans as users have them, through inference.json and train.json."""

import errno
import shutil

import itk
import nibabel as nib
import numpy as np
import pydicom
import pytest
import torch
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid
from scipy.spatial.transform import Rotation

from monai_surfreg import register
from monai_surfreg.checkpoint import load_model
from monai_surfreg.cohorts.demo_scans import write_demo_scans
from monai_surfreg.data import read_volume
from monai_surfreg.errors import InputError
from monai_surfreg.geometry.volume.grids import Grid, affine_matrix, resample_to_grid
from monai_surfreg.io.tables import write_table
from tests.helpers import SMALL_SYMTRANS, random_affine, read_rows, run_bundle, save_nifti

LIA = np.array([[-1, 0, 0], [0, 0, 1], [0, -1, 0]])
TILT = Rotation.from_rotvec([10, -8, 6], degrees=True).as_matrix()


@pytest.fixture(scope="module")
def tidy(tmp_path_factory):
    """The files of two demo brains at 4 mm, with whole-number intensities that every format can hold."""
    folder = write_demo_scans(tmp_path_factory.mktemp("brains")).parent
    files = {}
    for n, role in enumerate(("moving", "fixed")):
        scan = nib.load(folder / f"images/demo0{n}.nii.gz")
        files[role] = save_nifti(folder / f"{role}.nii.gz", scan.get_fdata().round().astype(np.int16), scan.affine)
        files[f"{role}_label"] = folder / f"labels/demo0{n}.nii.gz"
    return files


def infer(folder, pairs, **options):
    write_table(folder / "pairs.csv", [{"id": name, **files} for name, files in pairs.items()])
    run_bundle("symtrans/inference", pairs=folder / "pairs.csv", output_dir=folder / "out", **options)
    return {row["id"]: row for row in read_rows(folder / "out/results.csv")}


def output(folder, case, name="warped"):
    return nib.load(folder / "out" / case / f"{name}.nii.gz")


def rescanned(tidy, role, folder, shape, steps, origin_shift=0):
    """A role's scan and labels as another scanner would sample them."""
    files = {}
    for key, mode in ((role, "linear"), (f"{role}_label", "nearest")):
        source = nib.load(tidy[key])
        grid = Grid(source.shape, source.affine)
        target = Grid.centred((*shape, 1)[:3], steps, grid.centre)
        values = resample_to_grid(torch.tensor(source.get_fdata())[None, None], grid, target, mode, fill=0)
        affine = affine_matrix(1, origin_shift) @ target.affine
        files[key] = save_nifti(folder / f"{key}.nii", values.reshape(shape).numpy(), affine)
    return files


def save_dicom(folder, values, affine, slopes=None):
    """An MR series written by pydicom, whose file names are in no useful order."""
    folder.mkdir()
    lps, series = np.diag([-1, -1, 1, 1]) @ affine, generate_uid()
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    for index, name in enumerate(np.random.default_rng(0).permutation(values.shape[2])):
        file, slope = pydicom.Dataset(), 1 if slopes is None else slopes[index]
        file.SOPClassUID, file.SeriesInstanceUID, file.Modality = MRImageStorage, series, "MR"
        file.ImagePositionPatient = (lps @ (0, 0, index, 1))[:3].round(5).tolist()
        file.ImageOrientationPatient = (lps[:3, :2] / spacing[:2]).T.ravel().round(8).tolist()
        file.PixelSpacing, file.InstanceNumber = spacing[1::-1].round(6).tolist(), int(name)
        file.RescaleSlope, file.RescaleIntercept = slope, 0
        file.set_pixel_data((values[..., index].T / slope).round().astype(np.int16), "MONOCHROME2", 16)
        file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        file.save_as(folder / f"{name}.dcm", enforce_file_format=True)
    return folder


@pytest.mark.parametrize("shape", [(37, 45, 29), (91, 109, 91), (64, 64, 3), (64, 64, 1), (64, 64)])
def test_results_have_the_fixed_scans_shape_and_affine(tidy, tmp_path, shape):
    steps = np.diag([160 / shape[0], 192 / shape[1], 160 / shape[2] if min((*shape, 1)[:3]) > 3 else 4])
    files = rescanned(tidy, "moving", tmp_path, shape, steps) | rescanned(tidy, "fixed", tmp_path, shape, steps)
    assert float(infer(tmp_path, {"a": files})["a"]["dice"]) > 0.6
    for name in ("warped", "warped_label", "warp"):
        assert output(tmp_path, "a", name).shape[: len(shape)] == shape
        np.testing.assert_allclose(output(tmp_path, "a", name).affine, nib.load(files["fixed"]).affine, atol=1e-4)


def test_oblique_anisotropic_scans_far_apart_register_as_well_as_tidy_ones(tidy, tmp_path):
    def pair(name, fixed_shape, axes, turn, shift):
        (tmp_path / name).mkdir()
        files = rescanned(tidy, "fixed", tmp_path / name, fixed_shape, 4 * axes)
        files |= rescanned(tidy, "moving", tmp_path / name, (50, 50, 20), np.diag([3.4, 4, 8]), shift)
        for key in ("moving", "moving_label"):  # the same voxels, taken with the head tilted
            image = nib.load(files[key], mmap=False)
            save_nifti(files[key], image.get_fdata(), affine_matrix(turn) @ image.affine)
        return files

    pairs = {
        "upright": pair("u", (40, 36, 48), np.eye(3), np.eye(3), 0),
        "awkward": pair("a", (40, 48, 36), LIA, TILT, 58),
    }
    rows = infer(tmp_path, pairs)
    assert float(rows["awkward"]["dice"]) == pytest.approx(float(rows["upright"]["dice"]), abs=0.01)


def test_every_format_gives_the_same_registration(tidy, tmp_path):
    scan = nib.load(tidy["moving"])
    values, affine = scan.get_fdata(dtype=np.float32), scan.affine
    scaled = nib.Nifti1Image((2 * values - 10).astype(np.int16), affine)
    scaled.header.set_slope_inter(0.5, 5)
    images = {
        "plain.nii": scan,
        "freesurfer.mgz": nib.MGHImage(values, affine),
        "slope.nii": scaled,
        "big_endian.nii": nib.Nifti1Image(values, affine, nib.Nifti1Header(endianness=">")),
        "four_axes.nii": nib.Nifti1Image(values[..., None], affine),
        "reordered.nii": scan.as_reoriented([[1, -1], [2, 1], [0, -1]]),
    }
    for name, image in images.items():
        nib.save(image, tmp_path / name)
    for name in ("meta.mha", "raster.nrrd"):
        itk.imwrite(itk.imread(tidy["moving"]), tmp_path / name)
    save_dicom(tmp_path / "dicom", values, affine)
    names = [*images, "meta.mha", "raster.nrrd", "dicom"]
    infer(tmp_path, {name: {"moving": tmp_path / name, "fixed": tidy["fixed"]} for name in names})
    for name in names:
        for kind, tolerance in (("warp", 0.05), ("warped", 0.5)):  # millimetres, and intensities of up to 1000
            difference = output(tmp_path, name, kind).get_fdata() - output(tmp_path, "plain.nii", kind).get_fdata()
            assert np.abs(difference).mean() < tolerance, name


@pytest.mark.parametrize("shear", [0, 0.3], ids=["oblique", "gantry tilt"])
def test_a_dicom_series_keeps_its_geometry_and_each_slices_scaling(tmp_path, shear):
    slopes, affine = [1, 0.5, 0.25, 2, 1], random_affine(2)
    affine[:3, 2] += shear * affine[:3, 1]
    values = np.random.default_rng(0).integers(-900, 900, (6, 7, 5)) * slopes
    volume = read_volume(save_dicom(tmp_path / "series", values, affine, slopes))
    np.testing.assert_array_equal(volume[0], values)
    np.testing.assert_allclose(volume.affine, affine, atol=1e-3)


def test_units_outliers_and_a_nan_background_change_nothing(tidy, tmp_path):
    scan = nib.load(tidy["moving"])
    values = scan.get_fdata()
    spiked = values.copy()
    spiked[20, 14:34, 20] = 50 * values.max()
    scalings = {
        "plain": (1, 0),
        "wide": (8, 0),
        "ct": (2, -1024),
        "z": (1 / values.std(), -values.mean() / values.std()),
    }
    variants = {name: factor * values + offset for name, (factor, offset) in scalings.items()}
    variants |= {"spiked": spiked, "nan": np.where(values > 0, values, np.nan)}
    pairs = {
        name: tidy | {"moving": save_nifti(tmp_path / f"{name}.nii", variants[name], scan.affine)} for name in variants
    }
    rows, brain = infer(tmp_path, pairs), nib.load(tidy["fixed_label"]).get_fdata() > 1
    for name in variants:
        assert float(rows[name]["dice"]) == pytest.approx(float(rows["plain"]["dice"]), abs=0.01), name
        factor, offset = scalings.get(name, (1, 0))
        warped, plain = (np.median(output(tmp_path, case).get_fdata()[brain]) for case in (name, "plain"))
        assert (warped - offset) / factor == pytest.approx(plain, rel=0.01), name


def test_a_pair_that_cannot_be_aligned_gets_a_row_and_odd_ids_stay_in_the_folder(tidy, tmp_path):
    noise = save_nifti(tmp_path / "noise.nii", torch.rand(40, 48, 40).numpy(), 4 * np.eye(4))
    files = f"{tidy['moving']};{tidy['fixed']}"
    lines = ["\ufeffMy pairs", " ID ;Moving;FIXED", f"noise;{noise};{tidy['fixed']}", ";;"]
    text = "\r\n".join(lines + [f"{name};{files}" for name in ("../x", "=1+1", "007")])
    (tmp_path / "pairs.csv").write_bytes(text.encode())
    with pytest.raises(InputError, match="noise: the scans could not be aligned"):
        run_bundle("symtrans/inference", pairs=tmp_path / "pairs.csv", output_dir=tmp_path / "out", stages="affine")
    rows = read_rows(tmp_path / "out/results.csv")
    assert [(row["id"], bool(row["error"])) for row in rows] == [
        ("noise", True),
        ("../x", False),
        ("'=1+1", False),
        ("007", False),
    ]
    assert {path.parents[1] for path in tmp_path.rglob("warp.nii.gz")} == {tmp_path / "out"}
    assert len(list(tmp_path.rglob("warp.nii.gz"))) == 3


def test_every_kind_of_broken_scan_is_named_before_training(demo_scans, tmp_path):
    good = nib.load(demo_scans / "images/demo00.nii.gz")
    values, header = good.get_fdata(), nib.Nifti1Header()
    header.set_data_shape((30_000,) * 3)
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(100))
    (tmp_path / "huge.mha").write_text(
        "NDims = 3\nDimSize = 30000 30000 30000\nElementType = MET_FLOAT\nElementDataFile = LOCAL\n"
    )
    for name in ("cut.nii", "cut.nii.gz", "cut.mha", "cut.nrrd"):
        itk.imwrite(itk.imread(good.get_filename()), tmp_path / name)
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-3000])
    save_nifti(tmp_path / "flat.nii", np.ones_like(values))
    save_nifti(tmp_path / "series.nii", np.stack([values] * 3, -1))
    save_nifti(tmp_path / "rgb.nii", np.zeros((4, 4, 4), [(channel, "u1") for channel in "RGB"]))
    for name in ("gap", "mixed", "torn"):
        save_dicom(tmp_path / name, values, good.affine)
    (tmp_path / "gap/3.dcm").unlink()
    shutil.copy(tmp_path / "gap/1.dcm", tmp_path / "mixed/other.dcm")
    (tmp_path / "torn/3.dcm").write_bytes((tmp_path / "torn/3.dcm").read_bytes()[:-400])
    causes = dict.fromkeys(("cut.nii", "cut.nii.gz", "cut.mha", "cut.nrrd"), "not a readable")
    causes |= {"huge.nii": "limit", "huge.mha": "limit", "flat.nii": "constant", "series.nii": "time series"}
    causes |= {"rgb.nii": "colour", "gap": "unevenly spaced", "mixed": "2 DICOM series", "torn": ""}
    rows = [{"id": name, "image": name} for name in causes]
    save_nifti(tmp_path / "soft.nii", values / 7, good.affine)
    save_nifti(tmp_path / "small.nii", values[1:].round(), good.affine)
    labels = {"soft.nii": "fractions", "small.nii": "not on the grid"}
    write_table(
        tmp_path / "subjects.csv", rows + [{"id": name, "image": good.get_filename(), "label": name} for name in labels]
    )
    with pytest.raises(InputError) as caught:
        run_bundle("symtrans/train", dataset_dir=tmp_path, output_dir=tmp_path / "run")
    for name, cause in (causes | labels).items():
        assert any(f"/{name} " in line and cause in line for line in str(caught.value).splitlines()), name
    assert not list(tmp_path.glob("run/*.pt"))


def train(dataset_dir, output_dir, **options):
    options = SMALL_SYMTRANS | {"iterations": 6, "stages": "network", "device": "cpu"} | options
    return load_model(
        run_bundle("symtrans/train", dataset_dir=dataset_dir, output_dir=output_dir, **options) / "last.pt"
    )


def test_the_disk_cache_trains_as_memory_does_and_is_never_stale(demo_scans, tmp_path):
    data, on_disk = shutil.copytree(demo_scans, tmp_path / "data"), {"train::dataset::scans::max_bytes": 0}
    before = train(data, tmp_path / "before", **on_disk)
    for n in range(8):
        shutil.copy(data / "images/demo20.nii.gz", data / f"images/demo0{n}.nii.gz")
    after, in_memory = train(data, tmp_path / "after", **on_disk), train(data, tmp_path / "memory")
    torch.testing.assert_close(after.network.state_dict(), in_memory.network.state_dict(), atol=0, rtol=0)
    assert not torch.equal(before.network.head[-1].weight, after.network.head[-1].weight)


def test_a_full_disk_keeps_the_last_good_model_and_the_run_resumes(demo_scans, tmp_path, monkeypatch):
    def fill_up(state, stream):
        if (tmp_path / "run/history.csv").exists():
            stream.write(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        save(state, stream)

    save = torch.save
    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", fill_up)
        with pytest.raises(OSError, match="No space"):
            train(demo_scans, tmp_path / "run")
    assert load_model(tmp_path / "run/model.pt").network.head[-1].weight.any()
    assert not list(tmp_path.glob("run/.partial*"))
    resumed, whole = train(demo_scans, tmp_path / "run", resume=True), train(demo_scans, tmp_path / "whole")
    torch.testing.assert_close(resumed.network.state_dict(), whole.network.state_dict(), atol=0, rtol=0)


def test_real_scans_of_other_formats_and_scanners_register(real_data):
    files = real_data / "volume_formats"
    across = register(
        files / "ixi_norm.mgz", real_data / "oasis/images/1000.nii.gz", moving_label=files / "ixi_aseg.mgz"
    )
    slices = register(files / "CT_2D_head_moving.mha", files / "CT_2D_head_fixed.mha")
    fixed = read_volume(real_data / "oasis/images/1000.nii.gz")
    assert np.corrcoef(across.warped.flatten(), fixed.flatten())[0, 1] > 0.9
    # The two slices are a proton density and a T1, whatever their names say.
    assert (across.similarity, slices.similarity) == ("lncc", "mi")
    linear = register(files / "CT_2D_head_moving.mha", files / "CT_2D_head_fixed.mha", stages="affine")
    assert slices.scores["agreement"] > linear.scores["agreement"] + 0.05
    assert max(result.scores["folded_percent"] for result in (across, slices)) < 0.01
    for name in ("example4d.nii.gz", "functional.nii"):
        with pytest.raises(InputError, match="time series"):
            register(files / name, files / "anatomical.nii")
