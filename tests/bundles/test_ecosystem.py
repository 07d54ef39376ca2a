"""MONAI's own tools on our bundles, and ``python -m monai_surfreg``."""

import json
import subprocess
import sys

import monai.bundle
import onnxruntime
import pytest
import torch
from monai.bundle import ConfigWorkflow

from monai_surfreg.checkpoint import TrainedModel, load_model, load_network
from monai_surfreg.errors import InputError, find_input_error
from monai_surfreg.networks import SiT, build_network
from monai_surfreg.packing import pack_model
from tests.helpers import BUNDLES, SMALL_SYMTRANS, read_rows, run_bundle

ONNX_BATCH = {"input_names": ["image"], "output_names": ["pred"], "dynamic_axes": {"image": {0: "batch"}}}


def surfreg(*arguments):
    command = [sys.executable, "-m", "monai_surfreg", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module", params=["symtrans", "pyramid", "voxelmorph", "sit"])
def packed(request, demo_surfaces, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "sit":
        small = {"network::depth": 2, "patch_level": 1, "epochs": 1, "budget::validations": 1}
        model = load_model(run_bundle("sit/train", dataset_dir=demo_surfaces, output_dir=folder, **small) / "model.pt")
    else:
        sizes = {name.split("::")[1]: value for name, value in SMALL_SYMTRANS.items() if name.startswith("network")}
        # Many keys, and one, take different paths.
        arguments = sizes | {"reductions": [2, 12], "field_smoothing": 1.0} if request.param == "symtrans" else {}
        network = build_network(request.param, diffeomorphic=request.param == "symtrans", **arguments)
        for weight in network.parameters():
            if not weight.any():
                torch.nn.init.normal_(weight, std=0.05)
        model = TrainedModel(network, {"spatial_size": [20, 24, 18], "spacing": [8, 8, 8]})
    model.save(folder / "saved.pt")
    return pack_model(folder / "saved.pt", folder / "zoo/mine")


def files_of(packed):
    return {
        "net_id": "network_def",
        "config_file": str(packed / "configs/inference.json"),
        "meta_file": str(packed / "configs/metadata.json"),
        "bundle_root": str(packed),
    }


def input_shape(packed, batch_size):
    image = json.loads((packed / "configs/metadata.json").read_text())["network_data_format"]["inputs"]["image"]
    return batch_size, image["num_channels"], *image["spatial_shape"]


def assert_equals_eager(packed, exported):
    network = load_network(packed / "models/model.pt")
    for batch_size in (1, 3):
        inputs = torch.rand(input_shape(packed, batch_size))
        expected = network(inputs).detach()
        assert expected.abs().max() > 0.01
        torch.testing.assert_close(torch.as_tensor(exported(inputs)), expected, atol=1e-4, rtol=0)


def test_monai_opens_a_packed_model_with_its_weights(packed):
    assert_equals_eager(packed, monai.bundle.load("mine", bundle_dir=packed.parent, device="cpu").eval())
    monai.bundle.verify_net_in_out(**files_of(packed), device="cpu")


def test_torchscript_equals_eager_at_two_batch_sizes(packed):
    monai.bundle.ckpt_export(**files_of(packed), use_trace=True, device="cpu")
    assert_equals_eager(packed, torch.jit.load(packed / "models/model.ts"))


def test_onnx_equals_eager_at_two_batch_sizes(packed):
    paths = {"ckpt_file": str(packed / "models/model.pt"), "filepath": str(packed / "models/model.onnx")}
    monai.bundle.onnx_export(
        **files_of(packed), **paths, input_shape=input_shape(packed, 2), converter_kwargs=dict(ONNX_BATCH), device="cpu"
    )
    session = onnxruntime.InferenceSession(paths["filepath"])
    assert_equals_eager(packed, lambda inputs: session.run(None, {"image": inputs.numpy()})[0])


def test_a_packed_bundle_predicts_with_its_own_model(packed, demo_scans, demo_surfaces, tmp_path):
    is_sit = isinstance(load_network(packed / "models/model.pt"), SiT)
    options = {"dataset_dir": demo_surfaces if is_sit else demo_scans, "split": "validation", "device": "cpu"}
    score, rows = "prediction" if is_sit else "dice", []
    for root, model in (
        (packed / "configs", {}),
        (BUNDLES / ("sit" if is_sit else "symtrans"), {"checkpoint": packed / "../../saved.pt"}),
    ):
        monai.bundle.run(config_file=str(root / "evaluate.json"), output_dir=tmp_path / root.name, **options, **model)
        rows.append([row[score] for row in read_rows(tmp_path / root.name / "results.csv")])
    assert rows[0] == rows[1]
    with pytest.raises(InputError, match="exists"):
        pack_model(packed / "models/model.pt", packed)


@pytest.mark.parametrize("config", ["symtrans/train", "sit/train", "sit/pretrain"])
def test_training_configs_have_the_properties_that_monai_asks_for(config, demo_scans, demo_surfaces):
    options = {"dataset_dir": demo_surfaces} if "sit" in config else {"dataset_dir": demo_scans, "stages": "network"}
    workflow = ConfigWorkflow(str(BUNDLES / f"{config}.json"), workflow_type="train", **options)
    workflow.initialize()
    assert workflow.check_properties() == []


@pytest.mark.parametrize("config", ["evaluate", "inference"])
def test_the_other_configs_have_them_too(packed, config, demo_scans, demo_surfaces):
    data = demo_surfaces if isinstance(load_network(packed / "models/model.pt"), SiT) else demo_scans
    workflow = ConfigWorkflow(str(packed / f"configs/{config}.json"), workflow_type="infer", dataset_dir=data)
    workflow.initialize()
    assert workflow.check_properties() == []


def test_a_workflow_that_is_run_from_python_overwrites_nothing(demo_scans, tmp_path):
    (tmp_path / "model.pt").write_text("precious")
    workflow = ConfigWorkflow(str(BUNDLES / "symtrans/train.json"), dataset_dir=demo_scans, output_dir=tmp_path)
    workflow.initialize()
    with pytest.raises(RuntimeError) as caught:  # MONAI wraps whatever a config raises
        workflow.run()
    assert "already holds model.pt" in str(find_input_error(caught.value))


def test_a_config_runs_from_a_bare_parser_with_a_warning(demo_scans, tmp_path, caplog):
    parser, scan = monai.bundle.ConfigParser(), str(demo_scans / "images/demo00.nii.gz")
    parser.read_config(BUNDLES / "symtrans/inference.json")
    parser.update({"moving": scan, "fixed": scan, "output_dir": str(tmp_path)})
    for step in ("initialize", "run"):
        parser.get_parsed_content(step)
    assert "are not checked" in caplog.text
    assert (tmp_path / "demo00_to_demo00/warp.nii.gz").exists()


@pytest.mark.parametrize("bundle", ["symtrans", "sit"])
def test_the_metadata_describes_the_network_that_the_demo_trains(bundle, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    files = {"config_file": str(BUNDLES / bundle / "train.json"), "meta_file": str(BUNDLES / bundle / "metadata.json")}
    monai.bundle.verify_net_in_out("network", **files, stages="network")
    assert not list(tmp_path.iterdir())


def test_the_command_line_finds_describes_and_refuses(tmp_path):
    assert surfreg("path", "sit").stdout == f"{BUNDLES / 'sit'}\n"
    assert "--mask_ratio      Share of the patches" in surfreg("options", "sit").stdout
    result = surfreg("pack", tmp_path / "gone.pt", tmp_path / "bundle")
    assert (result.returncode, result.stderr.strip()[:6], list(tmp_path.iterdir())) == (1, "error:", [])
