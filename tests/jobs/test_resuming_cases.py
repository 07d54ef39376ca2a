"""What a resumed evaluation or inference keeps, and how it goes on past a case that fails."""

import errno
import gzip
import json
import shutil

import pytest
import torch

from monai_surfreg.checkpoint import TrainedModel
from monai_surfreg.errors import InputError
from monai_surfreg.jobs.cases import CaseRunner
from monai_surfreg.jobs.fingerprints import file_fingerprint
from monai_surfreg.jobs.folder import claim_folder
from monai_surfreg.networks import PyramidSymTrans
from monai_surfreg.runtime.process import report_error
from monai_surfreg.runtime.workers import torch_threads
from tests.helpers import read_rows, run_bundle


class Job:
    """Copies each case's file into its folder, and notes which cases it was given."""

    def __init__(self, root, names=("a", "b")):
        self.folder, self.done, self.failures = root / "out", [], {}
        self.cases = [
            {"id": name, "image": str(root / f"{n}.txt"), "targets": {"age": 1}} for n, name in enumerate(names)
        ]
        for n in range(len(names)):
            (root / f"{n}.txt").write_text(f"scan {n}")

    def process(self, case):
        self.done.append(case["id"])
        if self.failures.get(case["id"]):
            raise self.failures[case["id"]].pop()
        (self.folder / case["id"]).mkdir(parents=True, exist_ok=True)
        shutil.copy(case["image"], self.folder / case["id"] / "warped.nii.gz")
        return {"score": 1}

    def run(self, **options):
        self.done.clear()
        options = {"resume": True, "summarise": lambda rows: {"cases": len(rows)}} | options
        CaseRunner(self.cases, self.cases.__getitem__, self.process, self.folder / "results.csv", **options).run()
        return self.done

    @property
    def rows(self):
        return {row["id"]: row for row in read_rows(self.folder / "results.csv")}


@pytest.fixture
def finished(tmp_path):
    job = Job(tmp_path)
    assert job.run() == ["a", "b"]
    return job


CHANGES = {
    "input replaced": lambda job: (job.folder.parent / "0.txt").write_text("scan 9"),
    "row names another file": lambda job: job.cases[0].update(image=job.cases[1]["image"]),
    "target edited": lambda job: job.cases[0].update(targets={"age": 2}),
    "output deleted": lambda job: (job.folder / "a/warped.nii.gz").unlink(),
    "output cut short": lambda job: (job.folder / "a/warped.nii.gz").write_text(""),
}


@pytest.mark.parametrize("change", CHANGES)
def test_only_the_case_that_changed_is_redone(finished, change):
    CHANGES[change](finished)
    assert finished.run() == ["a"]
    assert file_fingerprint(finished.folder / "a/warped.nii.gz") == file_fingerprint(finished.cases[0]["image"])
    assert finished.run() == []


def test_a_copy_of_an_input_is_no_change_and_a_removed_case_loses_its_row(finished, tmp_path):
    finished.cases = [finished.cases[1] | {"image": shutil.copy(tmp_path / "1.txt", tmp_path / "copy.txt")}]
    assert finished.run() == []
    assert list(finished.rows) == ["b"]
    assert json.loads((finished.folder / "summary.json").read_text())["cases"] == 1
    assert (finished.folder / "a/warped.nii.gz").exists()


def test_rows_without_a_record_of_their_inputs_are_redone(finished):
    (finished.folder / ".surfreg_cases.json").unlink()
    assert finished.run() == ["a", "b"]


def test_a_case_that_now_fails_keeps_no_old_result_but_the_users_files(finished, tmp_path):
    (finished.folder / "a/notes.txt").write_text("mine")
    (tmp_path / "0.txt").write_text("broken")
    finished.cases, finished.failures = finished.cases[:1], {"a": [InputError("unreadable")]}
    with pytest.raises(InputError, match="a: unreadable"):
        finished.run()
    assert [path.name for path in (finished.folder / "a").iterdir()] == ["notes.txt"]
    assert not (finished.folder / "summary.json").exists()


@pytest.mark.parametrize(
    ("named", "header", "data"),
    [
        ("scan.hdr", "", "scan.img"),
        ("scan.mhd", "NDims = 3\nElementDataFile = voxels.raw\n", "voxels.raw"),
        ("scan.nhdr", "NRRD0004\ndata file: voxels.raw\n", "voxels.raw"),
        ("maps.gii", '<DataArray ExternalFileName="values.dat">', "values.dat"),
        (".", None, "slice.dcm"),
    ],
)
def test_a_fingerprint_covers_the_files_behind_a_path(tmp_path, named, header, data):
    if header is not None:
        (tmp_path / named).write_text(header)
    (tmp_path / data).write_text("before")
    before = file_fingerprint(tmp_path / named)
    (tmp_path / data).write_text("behind")
    assert file_fingerprint(tmp_path / named) != before


def test_a_fingerprint_ignores_when_a_file_was_compressed(tmp_path):
    for n, content in enumerate([b"same", b"same", b"else"]):
        (tmp_path / f"{n}.gz").write_bytes(gzip.compress(content, mtime=n))
    first, second, other = (file_fingerprint(tmp_path / f"{n}.gz") for n in range(3))
    assert first == second != other


def test_a_replaced_model_is_refused_and_the_run_records_its_device(demo_scans, tmp_path, capsys):
    def save_model(seed):
        torch.manual_seed(seed)
        TrainedModel(PyramidSymTrans(), {"spatial_size": [16] * 3, "spacing": [8] * 3}).save(tmp_path / "model.pt")

    scan, folder = demo_scans / "images/demo00.nii.gz", tmp_path / "out"
    options = {"moving": scan, "fixed": scan, "output_dir": folder, "resume": True, "device": "cpu"}
    options["checkpoint"] = f"$'{tmp_path}' + '/model.pt'"  # as in a packed bundle
    save_model(0)
    for precision in ("float32", "bfloat16"):
        run_bundle("symtrans/inference", precision=precision, **options)
        assert f"Device: cpu. Precision of networks: {precision}." in capsys.readouterr().out
    ran_on = json.loads((folder / "surfreg_options.json").read_text())["ran_on"]
    assert [(entry["device"], entry["precision"]) for entry in ran_on] == [("cpu", "float32"), ("cpu", "bfloat16")]
    save_model(1)
    with pytest.raises(InputError, match="the model file has changed"):
        run_bundle("symtrans/inference", **options)


def test_partial_files_are_cleared_but_not_those_of_a_run_inside(tmp_path):
    names = [".partial-7-last.pt", "a/.partial-7-warp.nii.gz", "inner/.partial-8-last.pt"]
    for name in [*names, "surfreg_options.json", "inner/surfreg_options.json"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with claim_folder(tmp_path, {"config": "job"}, resume=True):
        assert [name for name in names if (tmp_path / name).exists()] == names[2:]


@pytest.mark.parametrize("name", ["affine.mat", "qc.png"])
def test_a_folder_with_any_result_of_a_pair_is_not_overwritten(tmp_path, name):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / name).touch()
    with pytest.raises(InputError, match=f"already holds {name}"), claim_folder(tmp_path, {"config": "job"}, False):
        pass


def failed_allocation():
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**60, dtype=torch.uint8)
    return caught.value


@pytest.mark.parametrize(
    ("name", "failure", "cause"),
    [
        ("x" * 260, None, "too long"),
        ("results.csv", None, "the run's own files"),
        ("Summary.json", None, "the run's own files"),
        ("big", failed_allocation, "out of memory"),
        ("big", MemoryError, "out of memory"),
        ("big", lambda: torch.OutOfMemoryError("CUDA out of memory."), "out of memory"),
        ("odd", lambda: KeyError("warp"), "KeyError: 'warp'"),
    ],
    ids=["long", "table", "summary", "cpu", "numpy", "gpu", "bug"],
)
def test_a_failure_stays_in_its_row(tmp_path, name, failure, cause):
    job = Job(tmp_path, ["first", name, "last"])
    job.failures = {name: [failure()]} if failure else {}
    with pytest.raises(InputError, match=cause):
        job.run()
    assert [(row["score"], cause in row["error"]) for row in job.rows.values()] == [
        ("1", False),
        ("", True),
        ("1", False),
    ]


def test_a_row_with_figures_and_an_error_counts_as_failed_and_is_redone(tmp_path):
    job = Job(tmp_path, ["a"])
    job.process = lambda _case: {"score": 0.1, "error": "not aligned"}
    with pytest.raises(InputError, match="a: not aligned"):
        job.run()
    assert job.rows["a"]["score"] == "0.1"
    assert Job(tmp_path, ["a"]).run() == ["a"]


def test_a_case_that_lacked_memory_beside_others_is_tried_again_alone(tmp_path):
    job = Job(tmp_path, ["big", "b", "c"])
    job.failures = {"big": [MemoryError()]}
    with torch_threads(2):
        assert job.run(workers=2)[3:] == ["big"]
    assert [row["score"] for row in job.rows.values()] == ["1"] * 3


def test_a_full_disk_stops_the_run_and_keeps_its_rows(tmp_path):
    job = Job(tmp_path, ["a", "b", "c"])
    job.failures = {"b": [OSError(errno.ENOSPC, "No space left on device")]}
    with pytest.raises(OSError, match="No space"):
        job.run()
    assert list(job.rows) == ["a"]


def test_running_out_of_memory_elsewhere_gives_one_error_line(capsys):
    wrapped = RuntimeError("Failed to evaluate ConfigExpression")
    wrapped.__cause__ = failed_allocation()
    report_error(RuntimeError, wrapped, None)
    (line,) = capsys.readouterr().err.strip().splitlines()
    assert line.startswith("error: out of memory")
