import subprocess

import nibabel as nib
import numpy as np
import pytest
import torch

from monai_surfreg.errors import InputError
from monai_surfreg.geometry.sphere.icosphere import icosphere
from monai_surfreg.transforms import LoadSurface, ResampleSphere, SaveSurface, SaveSurfaced
from tests.helpers import save_mesh

VALUES = np.random.default_rng(0).random((2, 162), np.float32)


def workbench(*arguments):
    return subprocess.run(["wb_command", *map(str, arguments)], check=True, capture_output=True, text=True).stdout


def save_gifti(path, *arrays):
    nib.save(nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(array) for array in arrays]), path)
    return path


def save_cifti(path, values, columns):
    nib.save(nib.Cifti2Image(values, (nib.cifti2.ScalarAxis(["a", "b"]), columns)), path)
    return path


def test_every_format_gives_the_same_values(tmp_path):
    for index, row in enumerate(VALUES):
        nib.freesurfer.write_morph_data(tmp_path / f"lh.map{index}", row)
    nib.save(nib.MGHImage(VALUES.T[:, None, None], np.eye(4)), tmp_path / "a.mgh")
    sources = [save_gifti(tmp_path / "a.gii", *VALUES), save_gifti(tmp_path / "b.gii.gz", VALUES.T), tmp_path / "a.mgh"]
    for source in [*sources, [tmp_path / "lh.map0", tmp_path / "lh.map1"]]:
        surface = LoadSurface("ico2", "lh")(source)
        np.testing.assert_array_equal(surface, VALUES)
        assert (surface.meta["sphere"], surface.meta["hemisphere"]) == ("ico2", "left")


def test_vertices_that_a_cifti_file_or_a_mask_leaves_out_are_nan(tmp_path):
    cortex = np.arange(162) % 5 > 0
    models = [nib.cifti2.BrainModelAxis.from_mask(cortex, name) for name in ("cortex_left", "cortex_right")]
    cifti = save_cifti(
        tmp_path / "a.dscalar.nii", np.hstack([0 * VALUES[:, cortex], VALUES[:, cortex]]), models[0] + models[1]
    )
    mask = save_gifti(tmp_path / "mask.gii", np.float32(cortex))
    for surface in (
        LoadSurface("ico2", "R")(cifti),
        LoadSurface("ico2", mask=mask)(save_gifti(tmp_path / "a.gii", *VALUES)),
    ):
        np.testing.assert_array_equal(surface, np.where(cortex, VALUES, np.nan))


def test_wrong_files_are_named_with_their_cause(tmp_path):
    path = save_gifti(tmp_path / "a.gii", *VALUES)
    pial = save_mesh(tmp_path / "pial.gii", icosphere(2).vertices * (40, 80, 60), icosphere(2).faces)
    parcels = nib.cifti2.ParcelsAxis.from_brain_models(
        [("V1", nib.cifti2.BrainModelAxis.from_mask(np.ones(162), "cortex_left"))]
    )
    (tmp_path / "notes").write_text("some text that is no surface")
    for sphere, source, message in [
        (None, path, "without a sphere"),
        ("ico3", path, "162 vertices.*642"),
        (pial, path, "not a sphere"),
        ("ico2", pial, "holds a mesh"),
        ("ico2", save_cifti(tmp_path / "a.pscalar.nii", VALUES[:, :1], parcels), "parcellated"),
        ("ico2", tmp_path / "notes", "not a GIFTI"),
    ]:
        with pytest.raises(InputError, match=message):
            LoadSurface(sphere, "left")(source)


def test_saved_maps_and_labels_read_back(tmp_path):
    data = {"id": "a", "map": torch.tensor(VALUES).double(), "parcels": torch.arange(162)[None] % 7}
    SaveSurfaced(["map", "parcels"], tmp_path)(data)
    np.testing.assert_array_equal(LoadSurface("ico2")(tmp_path / "a/map.shape.gii"), VALUES)
    assert torch.equal(LoadSurface("ico2")(tmp_path / "a/parcels.label.gii"), data["parcels"])


@pytest.mark.real_data
def test_workbench_reads_what_we_save(tmp_path):
    SaveSurface(tmp_path)(torch.tensor(VALUES).double())
    SaveSurface(tmp_path)(torch.arange(162)[None] % 7)
    means = workbench("-metric-stats", tmp_path / "surface.shape.gii", "-reduce", "MEAN")
    assert [float(mean) for mean in means.split()] == pytest.approx(VALUES.mean(1), abs=1e-5)
    workbench("-gifti-label-to-roi", tmp_path / "surface.label.gii", tmp_path / "roi.shape.gii", "-name", "3")
    np.testing.assert_array_equal(nib.load(tmp_path / "roi.shape.gii").agg_data(), np.arange(162) % 7 == 3)


@pytest.mark.parametrize(
    "name",
    [
        "L.myelin_curv_thick_sulc.32k_fs_LR.shape.gii",
        "R.myelin_curv_thick_sulc.32k_fs_LR.shape.gii",
        "L.HCP_MMP1.32k_fs_LR.label.gii",
    ],
)
def test_resampling_agrees_with_workbench(real_data, tmp_path, name):
    source, sphere = (
        real_data / "surface_formats/hcp" / name,
        real_data / f"surface_formats/spheres/{name[0]}.sphere.32k_fs_LR.surf.gii",
    )
    target = save_mesh(tmp_path / "ico6.surf.gii", 100 * icosphere().vertices, icosphere().faces)
    workbench(
        "-label-resample" if "label" in name else "-metric-resample",
        source,
        sphere,
        target,
        "BARYCENTRIC",
        tmp_path / name,
    )
    ours, expected = (
        ResampleSphere()(LoadSurface(sphere)(source)).numpy(),
        np.atleast_2d(nib.load(tmp_path / name).agg_data()),
    )
    if "label" in name:
        assert np.mean(ours == expected) > 0.999
    else:
        assert (np.abs(ours - expected).max(1) < 1e-3 * np.ptp(expected, axis=1)).all()


def test_hcps_own_cifti_files_equal_their_gifti_twins(real_data):
    folder = real_data / "surface_formats"
    load = LoadSurface(folder / "spheres/R.sphere.32k_fs_LR.surf.gii", "right")
    cifti = load(
        [folder / "hcp/myelin_curv_thick.32k_fs_LR.dscalar.nii", folder / "hcp/fs_LR.32k.LR.sulc.dscalar.nii"]
    ).numpy()
    assert np.isfinite(cifti).sum(1).tolist() == [29716] * 3 + [32492]
    np.testing.assert_allclose(
        np.nan_to_num(cifti), np.nan_to_num(load(folder / "hcp/R.myelin_curv_thick_sulc.32k_fs_LR.shape.gii").numpy())
    )


def test_freesurfers_own_files(real_data):
    folder = real_data / "surface_formats/fsaverage5"
    load = LoadSurface(folder / "lh.sphere.reg", mask=folder / "lh.cortex.label")
    assert load([folder / "lh.thickness", folder / "lh.white.avg.area.mgh"]).isfinite().sum(1).tolist() == [9354, 9354]
    assert len(load(folder / "lh.aparc.annot").unique()) >= 34
