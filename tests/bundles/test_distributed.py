"""Both bundles under ``torchrun``, with two gloo ranks on loopback, and cases side by side in one process."""

import json
import os
import re
import subprocess
import sys
import time

import psutil
import pytest
import torch
from monai.data import Dataset

from monai_surfreg.checkpoint import load_network
from monai_surfreg.engines import CaseEvaluator
from monai_surfreg.io.tables import write_table
from monai_surfreg.jobs.results import ResultsTable
from monai_surfreg.runtime.workers import torch_threads
from tests.helpers import SMALL_SYMTRANS, command, read_rows, run_bundle


def start_two_ranks(config, cwd, **options):
    words = [word for name, value in options.items() for word in (f"--{name}", value)]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "CUDA_VISIBLE_DEVICES": ""}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*torchrun, *command(config, *words)[1:]], cwd=cwd, env=os.environ | loopback, **pipes)


def run_two_ranks(config, cwd, **options):
    with start_two_ranks(config, cwd, **options) as process:
        log, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    (folder,) = (cwd / "runs").glob(f"{config.replace('/', '-')}-*")
    return folder, log


def with_validation_rows(source, path, count):
    """A manifest whose validation set does not divide evenly."""
    rows = read_rows(source / "subjects.csv")
    rows = [row for row in rows if row["split"] == "train"] + [row for row in rows if row["split"] == "validation"][
        :count
    ]
    files = [name for name in rows[0] if (source / rows[0][name]).is_file()]
    write_table(path, [row | {name: source / row[name] for name in files} for row in rows])
    return path


@pytest.mark.parametrize("config", ["symtrans/train", "sit/train", "sit/pretrain"])
def test_two_ranks_train_as_one_with_twice_the_batch(config, demo_scans, demo_surfaces, tmp_path):
    options = {"augment": False, "precision": "float32", "optimizer": "sgd", "learning_rate": 0.05, "warmup": 0}
    if config == "symtrans/train":  # one level has a single key, and so unused weights
        options |= SMALL_SYMTRANS | {
            "network::reductions": [2, 12],
            "iterations": 6,
            "stages": "network",
            "similarity": "mse",
        }
        options["manifest"] = with_validation_rows(demo_scans, tmp_path / "rows.csv", 3)
    else:  # the second rank has nothing to validate
        options |= {"patch_level": 1, "epochs": 1, "budget::validations": 2}
        options |= (
            {"patch_dropout": 0, "network::depth": 1} if config == "sit/train" else {"network::encoder::depth": 1}
        )
        options["manifest"] = with_validation_rows(demo_surfaces, tmp_path / "rows.csv", 1)
    two, log = run_two_ranks(config, tmp_path, batch_size=4, **options)
    one = run_bundle(config, output_dir=tmp_path / "one", batch_size=8, device="cpu", **options)
    assert log.count("The best model is") == 1
    assert len(list((two / "tensorboard").iterdir())) == len(list((one / "tensorboard").iterdir()))
    for theirs, ours in zip(read_rows(one / "history.csv"), read_rows(two / "history.csv"), strict=True):
        tolerance = 0.1 if config == "sit/pretrain" else 1e-3  # each rank draws its own masks
        for name in set(theirs) - {"minutes"}:
            assert float(ours[name]) == pytest.approx(float(theirs[name]), rel=tolerance), name
    if config != "sit/pretrain":
        weights = [load_network(folder / "last.pt").state_dict() for folder in (one, two)]
        torch.testing.assert_close(*weights, atol=1e-4, rtol=0)


def test_two_ranks_evaluate_each_case_once(demo_scans, tmp_path):
    options = {"manifest": with_validation_rows(demo_scans, tmp_path / "rows.csv", 3), "stages": "affine"}
    two, _ = run_two_ranks("symtrans/evaluate", tmp_path, **options)
    one = run_bundle("symtrans/evaluate", output_dir=tmp_path / "one", device="cpu", **options)
    assert [row["id"] for row in read_rows(two / "results.csv")] == [
        row["id"] for row in read_rows(one / "results.csv")
    ]
    ours, theirs = (json.loads((folder / "summary.json").read_text()) for folder in (two, one))
    assert (ours["pairs"], ours["dice"]) == (3, pytest.approx(theirs["dice"], abs=2e-3))


def test_a_signal_to_one_rank_stops_both_and_one_process_goes_on(demo_surfaces, tmp_path):
    options = {
        "dataset_dir": demo_surfaces,
        "network::depth": 1,
        "patch_level": 1,
        "output_dir": tmp_path,
        "resume": True,
    }
    with start_two_ranks("sit/train", tmp_path, epochs=10_000, **options) as process:
        while process.poll() is None and not (tmp_path / "last.pt").exists():
            time.sleep(0.01)
        time.sleep(1)
        psutil.Process(process.pid).children()[-1].terminate()
        log = process.communicate(timeout=60)[0]
    step = int(re.search(r"Stopped at iteration (\d+)", log)[1])
    epochs = step // 3 + 2  # two ranks take 3 steps for the 96 cases, and one takes 6
    run_bundle("sit/train", epochs=epochs, device="cpu", **options)
    assert 2 * step < int(read_rows(tmp_path / "history.csv")[0]["iteration"]) <= 6 * epochs


def test_cases_too_large_to_share_the_memory_take_turns(tmp_path, monkeypatch):
    def inferer(case, _network):
        running.append(case["id"])
        time.sleep(0.05)
        row = {"beside": len(running)}
        running.remove(case["id"])
        return {"row": row}

    running, cases = [], Dataset([{"id": str(n), "image": torch.zeros(100)} for n in range(4)])
    for free_bytes, most in ((2**30, "2"), (15_000, "1"), (0, "1")):
        monkeypatch.setattr("monai_surfreg.jobs.cases.free_memory", lambda _device, free=free_bytes: free)
        with torch_threads(2):
            CaseEvaluator("cpu", cases, inferer, tmp_path, workers=2).run()
        assert max(row["beside"] for row in read_rows(tmp_path / "results.csv")) == most


def test_rows_that_other_ranks_saved_before_a_kill_are_not_done_again(tmp_path, monkeypatch):
    def inferer(case, _network):
        done.append(case["id"])
        return {"row": {"by": "resumed"}}

    done, cases = [], Dataset([{"id": name} for name in "abcd"])
    for rank, rows in enumerate([{0: {"by": "first"}}, {1: {"by": "second"}, 3: {"error": "unreadable"}}]):
        with monkeypatch.context() as patch:
            patch.setattr("monai_surfreg.jobs.results.own_rank", lambda rank=rank: rank)
            table = ResultsTable(tmp_path / "results.csv", cases.data)
            for index, cells in rows.items():
                table.put(index, cases[index] | cells, table.fingerprint(cases[index]))
            table.save()
    assert (tmp_path / ".rank-1-results.csv").exists()
    CaseEvaluator("cpu", cases, inferer, tmp_path, resume=True).run()
    assert done == ["c", "d"]
    assert [row["by"] for row in read_rows(tmp_path / "results.csv")] == ["first", "second", "resumed", "resumed"]
    assert not list(tmp_path.glob(".rank-*"))
