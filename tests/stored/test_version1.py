"""What users stored with format version 1 gives the results that it gave then. See ``write_version1.py``."""

import json
import shutil
from pathlib import Path

import monai.bundle
import nibabel as nib
import numpy as np
import pytest
import torch

from monai_surfreg import register
from monai_surfreg.checkpoint import load_network
from tests.helpers import read_rows, run_bundle


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("version1")
    shutil.unpack_archive(Path(__file__).with_name("version1.zip"), folder)
    (folder / "packed_pyramid/models").mkdir(exist_ok=True)
    shutil.copy(folder / "pyramid/model.pt", folder / "packed_pyramid/models")
    return folder


@pytest.fixture(scope="module")
def expected(stored):
    return torch.load(stored / "expected.pt")


@pytest.mark.parametrize("architecture", ["symtrans", "pyramid", "voxelmorph"])
def test_a_registration_model_gives_the_same_field(stored, expected, demo_scans, tmp_path, architecture):
    files = [demo_scans / f"images/demo2{n}.nii.gz" for n in range(2)]
    if architecture == "voxelmorph":
        for path in files:
            nib.save(nib.load(path).slicer[:, :, 10:11], tmp_path / path.name)
        files = [tmp_path / path.name for path in files]
    model = stored / architecture / "model.pt"
    field = register(*files, checkpoint=model, stages="network", device="cpu", precision="float32").warp
    assert expected[architecture].abs().max() > 0.1
    torch.testing.assert_close(field.as_tensor(), expected[architecture], atol=1e-3, rtol=0)


def test_a_packed_registration_bundle_runs_its_own_configs(stored, expected, demo_scans, tmp_path):
    for config in ("inference", "evaluate"):
        options = {"dataset_dir": demo_scans, "split": "test", "output_dir": tmp_path / config}
        monai.bundle.run(config_file=str(stored / f"packed_pyramid/configs/{config}.json"), **options)
        assert float(read_rows(tmp_path / config / "results.csv")[0]["dice"]) > expected["pyramid dice"] - 0.01
    options = {"dataset_dir": demo_scans, "architecture": "pyramid", "iterations": 2, "budget::validations": 1}
    monai.bundle.run(
        config_file=str(stored / "packed_pyramid/configs/train.json"), output_dir=tmp_path / "t", **options
    )
    assert load_network(tmp_path / "t/model.pt").arguments["spatial_dims"] == 3


def test_a_packed_sit_gives_the_same_predictions(stored, expected, demo_surfaces, tmp_path):
    options = {"dataset_dir": demo_surfaces, "split": "validation", "precision": "float32", "output_dir": tmp_path}
    monai.bundle.run(config_file=str(stored / "packed_sit/configs/evaluate.json"), **options)
    found = torch.tensor([float(row["prediction"]) for row in read_rows(tmp_path / "results.csv")])
    assert expected["sit"].std() > 0.1
    torch.testing.assert_close(found, expected["sit"], atol=0.01, rtol=0)


def test_a_pretrained_encoder_gives_the_same_output_and_starts_a_training(stored, expected, demo_surfaces, tmp_path):
    model = stored / "masked_patches/model.pt"
    patches = torch.linspace(0, 999, 3 * 80 * 561).sin().view(1, 3, 80, 561)
    torch.testing.assert_close(load_network(model).encoder(patches), expected["masked_patches"], atol=1e-4, rtol=0)
    options = {"network::depth": 1, "patch_level": 1, "epochs": 1, "budget::validations": 1, "freeze_encoder": True}
    run_bundle("sit/train", dataset_dir=demo_surfaces, pretrained=model, output_dir=tmp_path, **options)
    assert torch.equal(load_network(tmp_path / "model.pt").positions, load_network(model).encoder.positions)


@pytest.mark.parametrize("architecture", ["symtrans", "pyramid"])
def test_a_run_resumes_as_it_would_have(stored, expected, demo_scans, tmp_path, architecture):
    run = shutil.copytree(stored / architecture, tmp_path / "run")
    settings = run / "surfreg_options.json"
    settings.write_text(settings.read_text().replace("SCANS", str(demo_scans.resolve())))
    options = json.loads((stored / "options.json").read_text())[architecture]
    before = load_network(run / "last.pt").state_dict()
    run_bundle("symtrans/train", dataset_dir=demo_scans, output_dir=run, iterations=64, resume=True, **options)
    assert [row["iteration"] for row in read_rows(run / "history.csv")] == ["30", "60", "64"]
    found, wanted = (
        torch.cat([(weights[name] - before[name]).flatten() for name in before])
        for weights in (load_network(run / "last.pt").state_dict(), expected[f"{architecture} resumed"])
    )
    assert (found - wanted).norm() < 0.3 * wanted.norm()


def test_a_field_warps_as_it_did(stored, demo_scans, tmp_path):
    label = demo_scans / "labels/demo20.nii.gz"
    run_bundle("symtrans/apply", warp=stored / "warp.nii.gz", label=label, output_dir=tmp_path)
    found, wanted = (nib.load(path) for path in (tmp_path / "label/demo20.nii.gz", stored / "warped_label.nii.gz"))
    assert np.mean(found.get_fdata() == wanted.get_fdata()) > 0.9999
