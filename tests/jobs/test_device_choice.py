"""Choosing a device, on machines that are described by mocks."""

from types import SimpleNamespace

import pytest
import torch

from benchmarks.timing import now
from monai_surfreg.devices import select_device
from monai_surfreg.errors import InputError
from monai_surfreg.jobs.run import Run


@pytest.fixture
def two_gpus(monkeypatch):
    for name, value in {"is_available": True, "is_initialized": True, "device_count": 2}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    monkeypatch.setattr(torch, "ones", lambda _size, device: SimpleNamespace(device=device))


@pytest.mark.parametrize("name", ["mps", "xpu", "meta", "gpu"])
def test_other_kinds_of_device_are_refused(name):
    with pytest.raises(InputError, match=f"{name} is not supported"):
        select_device(name)


@pytest.mark.usefixtures("two_gpus")
def test_each_rank_has_its_own_gpu_or_there_is_an_error(monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert select_device() == select_device("cuda") == select_device("cuda:1") == torch.device("cuda:1")
    with pytest.raises(InputError, match="cannot share cuda:0"):
        select_device("cuda:0")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    with pytest.raises(InputError, match=r"3 processes.*there are 2"):
        select_device()
    assert select_device("cpu") == torch.device("cpu")


@pytest.mark.parametrize(("build", "advice"), [(None, "built without CUDA"), ("13.0", "driver supports CUDA 13.0")])
def test_a_run_says_when_torch_cannot_use_the_gpu(monkeypatch, tmp_path, build, advice):
    warnings = []
    monkeypatch.setattr("monai_surfreg.jobs.run.logger.warning", lambda text, *values: warnings.append(text % values))
    monkeypatch.setattr("monai_surfreg.devices._DEVICE_FILES", tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", build)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for has_gpu, device, count in [(False, None, 0), (True, "cpu", 0), (True, None, 1)]:
        if has_gpu:
            (tmp_path / "nvidia0").touch()
        with Run("job").started(str(tmp_path / "out"), {"device": device}):
            assert len(warnings) == count
    assert advice in warnings[0]
    with pytest.raises(InputError, match=advice):
        select_device("cuda")


@pytest.mark.usefixtures("two_gpus")
def test_the_benchmark_waits_for_the_gpu_that_is_in_use(monkeypatch):
    awaited = []
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda index: 2**21 * (index == 1))
    monkeypatch.setattr(torch.cuda, "synchronize", awaited.append)
    now()
    assert awaited == [1]
