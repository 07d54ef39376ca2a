import json
import shutil

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.bundle import ConfigWorkflow
from scipy.spatial.transform import Rotation

from monai_surfreg import register
from monai_surfreg.checkpoint import load_model
from monai_surfreg.errors import InputError
from monai_surfreg.geometry.volume.grids import affine_matrix
from tests.helpers import BUNDLES, SMALL_SYMTRANS, read_rows, run_bundle, save_nifti


def train(dataset_dir, output_dir, *overlays, **options):
    defaults = {"iterations": 4, "stages": "network"} | ({} if "architecture" in options else SMALL_SYMTRANS)
    return run_bundle("symtrans/train", *overlays, dataset_dir=dataset_dir, output_dir=output_dir, **defaults | options)


@pytest.fixture(scope="module")
def trained(demo_scans, tmp_path_factory):
    return train(
        demo_scans,
        tmp_path_factory.mktemp("trained"),
        iterations=300,
        learning_rate=0.003,
        **{"network::field_smoothing": 1.5},
    )


def test_training_raises_dice_on_held_out_pairs(trained, demo_scans, tmp_path):
    assert {"model.pt", "last.pt", "history.csv", "curves.png", "tensorboard"} <= {
        path.name for path in trained.iterdir()
    }
    assert [row["iteration"] for row in read_rows(trained / "history.csv")] == ["150", "300"]
    run_bundle("symtrans/evaluate", checkpoint=trained / "model.pt", dataset_dir=demo_scans, output_dir=tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert read_rows(tmp_path / "results.csv")[0]["id"] == "demo20_to_demo21"
    assert summary["dice"] > summary["dice_before"] + 0.03


def test_results_lie_on_the_fixed_grid_however_the_files_store_their_axes(trained, demo_scans, tmp_path):
    files = {role: demo_scans / f"images/demo2{n}.nii.gz" for n, role in enumerate(("moving", "fixed"))}
    files["moving_label"] = demo_scans / "labels/demo20.nii.gz"
    tidy = (
        run_bundle("symtrans/inference", checkpoint=trained / "model.pt", output_dir=tmp_path / "tidy", **files)
        / "demo20_to_demo21"
    )
    assert {path.name for path in tidy.iterdir()} == {
        "affine.mat",
        "warp.nii.gz",
        "inverse_warp.nii.gz",
        "warped.nii.gz",
        "warped_label.nii.gz",
        "qc.png",
    }
    for role, order in (("moving", [[1, -1], [2, 1], [0, 1]]), ("fixed", [[0, -1], [2, -1], [1, 1]])):
        nib.save(nib.load(files[role]).as_reoriented(order), tmp_path / f"{role}.nii")
    run_bundle(
        "symtrans/inference",
        checkpoint=trained / "model.pt",
        output_dir=tmp_path,
        moving=tmp_path / "moving.nii",
        fixed=tmp_path / "fixed.nii",
    )
    warped = nib.load(tmp_path / "moving_to_fixed/warped.nii.gz")
    np.testing.assert_allclose(warped.affine, nib.load(tmp_path / "fixed.nii").affine)
    np.testing.assert_allclose(
        nib.as_closest_canonical(warped).get_fdata(), nib.load(tidy / "warped.nii.gz").get_fdata(), atol=1
    )


def test_a_bad_pair_is_reported_while_the_rest_finish_and_can_be_resumed(trained, demo_scans, tmp_path):
    scan = demo_scans / "images/demo20.nii.gz"
    (tmp_path / "bad.nii.gz").write_bytes(scan.read_bytes()[:500])
    (tmp_path / "pairs.csv").write_text(f"id,moving,fixed\nbad,bad.nii.gz,{scan}\n=good,{scan},{scan}\n")
    options = {"checkpoint": trained / "model.pt", "pairs": tmp_path / "pairs.csv", "output_dir": tmp_path / "out"}
    with pytest.raises(InputError, match=r"bad\.nii\.gz"):
        run_bundle("symtrans/inference", **options)
    bad, good = read_rows(tmp_path / "out/results.csv")
    assert "not a readable scan" in bad["error"]
    shutil.copy(scan, tmp_path / "bad.nii.gz")
    run_bundle("symtrans/inference", resume=True, **options)
    assert [(row["id"], row["seconds"] == good["seconds"]) for row in read_rows(tmp_path / "out/results.csv")] == [
        ("bad", False),
        ("'=good", True),
    ]


@pytest.mark.parametrize(
    "options",
    [
        {
            "architecture": "voxelmorph",
            "diffeomorphic": "true",
            "spatial_size": "16x20x16",
            "batch_size": 2,
            "budget::validations": 1,
        },
        {"label_weight": 1, "similarity": "mse", "spacing": 10, "optimizer": "sgd", "precision": "float32"},
    ],
)
def test_the_model_file_records_the_options(demo_scans, tmp_path, options):
    model = load_model(train(demo_scans, tmp_path, **options) / "model.pt")
    assert model.describe()["architecture"] == options.get("architecture", "symtrans")
    assert model.network.arguments["diffeomorphic"] is ("diffeomorphic" in options)
    assert (
        model.preprocessing["spatial_size"] == [16, 20, 16]
        if "spatial_size" in options
        else model.preprocessing["spacing"] == [10] * 3
    )


def test_the_papers_overlay_gives_the_published_network_and_a_constant_rate(demo_scans, tmp_path):
    train(demo_scans, tmp_path, "symtrans/paper", spatial_size=(16, 16, 16))
    arguments = load_model(tmp_path / "model.pt").network.arguments
    assert (arguments["field_smoothing"], arguments["field_gain"]) == (0, 1)
    assert {row["learning_rate"] for row in read_rows(tmp_path / "history.csv")} == {"0.0001"}


def test_an_atlas_is_the_fixed_image_of_every_pair(demo_scans, tmp_path):
    atlas = {"atlas": demo_scans / "images/demo00.nii.gz", "atlas_label": demo_scans / "labels/demo00.nii.gz"}
    model = train(demo_scans, tmp_path / "run", **atlas) / "model.pt"
    run_bundle("symtrans/evaluate", checkpoint=model, dataset_dir=demo_scans, output_dir=tmp_path, **atlas)
    assert [row["id"] for row in read_rows(tmp_path / "results.csv")] == [f"demo2{n}_to_atlas" for n in range(4)]


def test_a_plain_folder_of_slices_trains_a_two_dimensional_model(demo_scans, tmp_path):
    for n in range(5):
        save_nifti(tmp_path / f"{n}.nii", nib.load(demo_scans / f"images/demo0{n}.nii.gz").get_fdata()[:, :, 10])
    model = train(tmp_path, tmp_path / "run") / "model.pt"
    run_bundle(
        "symtrans/inference",
        checkpoint=model,
        moving=tmp_path / "0.nii",
        fixed=tmp_path / "1.nii",
        output_dir=tmp_path / "out",
    )
    assert nib.load(tmp_path / "out/0_to_1/warp.nii.gz").shape == (20, 24, 1, 1, 2)
    with pytest.raises(InputError, match="the model is 2-D"):
        run_bundle("symtrans/evaluate", checkpoint=model, dataset_dir=demo_scans, output_dir=tmp_path / "wrong")


def test_all_bad_files_are_listed_before_training(demo_scans, tmp_path):
    data = shutil.copytree(demo_scans, tmp_path / "data")
    (data / "images/demo01.nii.gz").write_text("no scan")
    save_nifti(data / "labels/demo17.nii.gz", np.ones((3, 3, 3)))
    with pytest.raises(InputError, match=r"(?s)2 problems.*row 3.*demo01.*row 19.*demo17"):
        train(data, tmp_path / "run")
    assert not (tmp_path / "run/last.pt").exists()


@pytest.mark.parametrize("changed", ["learning_rate", "loss::scales"])
def test_resuming_without_an_option_that_the_run_had_is_refused(demo_scans, tmp_path, changed):
    train(demo_scans, tmp_path, **{changed: 1})
    with pytest.raises(InputError, match=f"--{changed} is .* had 1"):
        train(demo_scans, tmp_path, resume=True)


def test_the_same_seed_gives_the_same_model(demo_scans, tmp_path):
    first, second, other = (
        load_model(train(demo_scans, tmp_path / str(n), seed=n // 2, device="cpu") / "last.pt").network.head[-1].weight
        for n in range(3)
    )
    assert torch.equal(first, second)
    assert not torch.equal(first, other)


def test_a_nan_loss_stops_the_run_and_saves_no_nan(demo_scans, tmp_path):
    with pytest.raises(InputError, match="last good model is kept"):
        train(demo_scans, tmp_path, learning_rate=1e30, warmup=0, iterations=10)
    assert all(weight.isfinite().all() for weight in load_model(tmp_path / "last.pt").network.parameters())


def test_initialising_a_config_from_python_leaves_no_trace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ConfigWorkflow(str(BUNDLES / "symtrans/train.json")).initialize()
    assert not list(tmp_path.iterdir())


def test_training_aligns_the_scans_and_records_whether_refinement_helps(demo_scans, tmp_path, capsys):
    options = {
        "architecture": "pyramid",
        "stages": None,
        "learning_rate": 1e-5,  # a network that hardly moves anything leaves the alignment to be seen
        "atlas": demo_scans / "images/demo00.nii.gz",
        "budget::validations": 1,
    }
    model = train(demo_scans, tmp_path / "run", atlas_label=demo_scans / "labels/demo00.nii.gz", **options) / "model.pt"
    assert load_model(model).preprocessing["stages"] == ["affine", "network", "refine"]
    assert "with refinement" in capsys.readouterr().out
    scan, label = (nib.load(demo_scans / f"{kind}/demo00.nii.gz") for kind in ("images", "labels"))
    turn = affine_matrix(Rotation.from_rotvec([20, 0, 10], degrees=True).as_matrix(), (50, 0, -30))
    turned = [
        save_nifti(tmp_path / f"{n}.nii", image.dataobj, turn @ image.affine) for n, image in enumerate((scan, label))
    ]
    result = register(
        scan.get_filename(), turned[0], checkpoint=model, moving_label=label.get_filename(), fixed_label=turned[1]
    )
    assert result.scores["dice"] > 0.98
    values = scan.get_fdata()
    inverted = save_nifti(tmp_path / "t2.nii", np.where(values > 0, 1100 - values, 0), turn @ scan.affine)
    labels = {"moving_label": label.get_filename(), "fixed_label": turned[1]}
    across = register(
        scan.get_filename(), inverted, checkpoint=model, stages="affine,network", similarity="mi", **labels
    )
    assert across.scores["dice"] > 0.9
