"""Both bundles share this behaviour; each test is a real process, as a user starts it."""

import signal
import subprocess
import sys
import time

import nibabel as nib
import pytest
import torch

from monai_surfreg.checkpoint import load_model, load_network
from tests.helpers import SMALL_SYMTRANS, command, read_rows, run_command

SMALL = [
    word
    for name, value in (SMALL_SYMTRANS | {"budget::validations": 6, "stages": "network"}).items()
    for word in (f"--{name}", value)
]


def assert_error(result, *phrases):
    assert result.returncode == 1
    assert "Traceback" not in result.stderr + result.stdout
    message = result.stderr.split("\nerror: ")[1]
    assert all(phrase in message for phrase in phrases), message


@pytest.mark.parametrize(
    ("config", "arguments", "phrases"),
    [
        ("symtrans/train", ["--datset_dir", "x"], ["--datset_dir", "did you mean --dataset_dir"]),
        (
            "symtrans/train",
            ["--iterations", "many", "--diffeomorphic", "maybe"],
            ["--iterations many", "true or false"],
        ),
        ("symtrans/train", ["--dataset_dir", "2024_01"], ["2024_01 is not a folder"]),
        ("symtrans/inference", ["--moving", "gone.nii", "--fixed", "lost.nii"], ["gone.nii", "lost.nii"]),
        ("sit/evaluate", ["--checkpoint", "gone.pt"], ["gone.pt does not exist"]),
    ],
)
def test_a_mistake_gives_one_error_and_no_output(tmp_path, config, arguments, phrases):
    assert_error(run_command(config, *arguments, cwd=tmp_path), *phrases)
    assert [path for path in tmp_path.rglob("*") if path.name != "runs"] == []


def test_a_folder_with_a_model_is_left_alone(tmp_path):
    (tmp_path / "model.pt").write_text("precious")
    assert_error(
        run_command("symtrans/train", "--output_dir", tmp_path, cwd=tmp_path), "already holds model.pt", "--resume"
    )
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_help_lists_the_options_and_starts_nothing(tmp_path):
    result = run_command("sit/train", "--seed", "1", "--help", cwd=tmp_path)
    assert "--freeze_encoder" in result.stdout
    assert (result.returncode, list(tmp_path.iterdir())) == (0, [])


def stop_after_writing(words, path, number):
    """Run a command, signal it soon after it writes that file, and give its exit status."""

    def written_at():
        return path.stat().st_mtime_ns if path.exists() else None

    earlier = written_at()
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and written_at() == earlier:
            time.sleep(0.01)
        time.sleep(0.1)
        process.send_signal(number)
        assert "Traceback" not in process.stderr.read()
    return process.returncode


def test_relative_paths_hold_while_another_pair_is_read_through_itk(demo_scans, tmp_path, monkeypatch):
    scan, label = (nib.load(demo_scans / f"{kind}/demo00.nii.gz") for kind in ("images", "labels"))
    for name, values in (("scan", scan.get_fdata()), ("label", label.get_fdata().astype("<i8"))):
        header = f"NRRD0004\ntype: {'double' if name == 'scan' else 'int64'}\ndimension: 3\nsizes: 20 24 20\n"
        header += "spacings: 8 8 8\nendian: little\nencoding: raw\n\n"
        (tmp_path / f"{name}.nrrd").write_bytes(header.encode() + values.tobytes("F"))
    plain = "".join(f"{n},{scan.get_filename()},{scan.get_filename()},\n" for n in range(6))
    (tmp_path / "pairs.csv").write_text(f"id,moving,fixed,moving_label\nitk,scan.nrrd,scan.nrrd,label.nrrd\n{plain}")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    result = run_command("symtrans/inference", "--pairs", "pairs.csv", "--stages", "affine", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert len(list(tmp_path.glob("runs/*/*/warp.nii.gz"))) == 7


def test_a_stopped_inference_keeps_its_rows_and_resumes(demo_scans, tmp_path):
    options = ["--dataset_dir", demo_scans, "--split", "train", "--output_dir", tmp_path, "--resume", "true"]
    words = command("symtrans/inference", *options)
    assert stop_after_writing(words, tmp_path / "demo01_to_demo02/qc.png", signal.SIGTERM) == 143
    done = read_rows(tmp_path / "results.csv")
    assert 0 < len(done) < 16
    assert not list(tmp_path.rglob(".partial*"))
    subprocess.run(words, check=True, capture_output=True)
    assert read_rows(tmp_path / "results.csv")[: len(done)] == done
    assert len(read_rows(tmp_path / "results.csv")) == len(list(tmp_path.glob("*/qc.png"))) == 16


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_an_absurd_header_is_refused_under_a_cap_on_memory(tmp_path):
    header = nib.Nifti1Header()
    header.set_data_shape((30_000,) * 3)
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(100))
    words = command("symtrans/inference", "--moving", "huge.nii", "--fixed", "huge.nii", "--device", "cpu")
    capped = ["prlimit", f"--data={4 * 2**30}", *words]
    assert_error(subprocess.run(capped, cwd=tmp_path, capture_output=True, text=True), "limit of 1,073,741,824 voxels")


def test_a_stopped_run_resumes_to_the_weights_of_an_unbroken_one(demo_scans, tmp_path):
    options = ["--dataset_dir", demo_scans, "--iterations", 120, "--diffeomorphic", "false", "--device", "cpu", *SMALL]
    whole = run_command("symtrans/train", *options, cwd=tmp_path)
    assert "evaluate.json --checkpoint runs/symtrans-train-001/model.pt" in whole.stdout
    options += ["--output_dir", tmp_path / "broken", "--resume", "true"]
    stops = ((signal.SIGTERM, "last.pt", 143), (signal.SIGINT, "history.csv", 130), (signal.SIGKILL, "last.pt", -9))
    for number, written, status in stops:
        assert stop_after_writing(command("symtrans/train", *options), tmp_path / "broken" / written, number) == status
    assert_error(run_command("symtrans/train", *options, "--smoothness", 9, cwd=tmp_path), "--smoothness is 9")
    assert run_command("symtrans/train", *options, cwd=tmp_path).returncode == 0
    expected = load_model(tmp_path / "runs/symtrans-train-001/last.pt").network
    assert expected.arguments["diffeomorphic"] is False
    torch.testing.assert_close(
        load_network(tmp_path / "broken/last.pt").state_dict(), expected.state_dict(), atol=0, rtol=0
    )
