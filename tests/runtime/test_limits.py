import os
import subprocess
import sys

import psutil
import pytest
import torch

from monai_surfreg.errors import InputError
from monai_surfreg.jobs.run import Run
from monai_surfreg.runtime import limits
from monai_surfreg.runtime.workers import torch_threads

MEBIBYTE = 2**20
VERSION_2 = {
    "own": "0::/slurm/job/step",
    "slurm/cpu.max": "max 100000",
    "slurm/job/cpu.max": "350000 100000",
    "slurm/job/memory.max": str(900 * MEBIBYTE),
    "slurm/job/memory.stat": f"anon {100 * MEBIBYTE}\nfile {700 * MEBIBYTE}",
    "slurm/job/step/memory.max": "max",
}
# A container sees its own group as the root, whatever the path says.
VERSION_1 = {
    "own": "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n1:name=systemd:/",
    "cpu,cpuacct/cpu.cfs_quota_us": "300000",
    "cpu,cpuacct/cpu.cfs_period_us": "100000",
    "cpu,cpuacct/docker/cpu.cfs_quota_us": "-1",
    "cpu,cpuacct/docker/cpu.cfs_period_us": "100000",
    "memory/memory.limit_in_bytes": str(900 * MEBIBYTE),
    "memory/memory.stat": f"total_cache {700 * MEBIBYTE}\ntotal_rss {100 * MEBIBYTE}",
}


@pytest.fixture
def large_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(limits, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    return tmp_path


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2], ids=["version 1", "version 2"])
def test_control_groups_limit_cores_and_memory(large_machine, files):
    assert limits.allowed_cores() == 16
    for name, text in files.items():
        (large_machine / name).parent.mkdir(parents=True, exist_ok=True)
        (large_machine / name).write_text(f"{text}\n")
    assert (limits.allowed_cores(), limits.free_memory()) == (3, 800 * MEBIBYTE)


@pytest.mark.usefixtures("large_machine")
@pytest.mark.parametrize(("name", "parts"), [("SLURM_MEM_PER_NODE", 1), ("SLURM_MEM_PER_CPU", 4)])
def test_slurm_limits_cores_and_memory_without_control_groups(monkeypatch, name, parts):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    monkeypatch.setenv(name, str((psutil.Process().memory_info().rss // MEBIBYTE + 400) // parts))
    assert limits.allowed_cores() == 4
    assert limits.free_memory() == pytest.approx(400 * MEBIBYTE, rel=0.1)


@pytest.mark.skipif(sys.platform != "linux", reason="sets the affinity mask as Linux does")
def test_threads_follow_the_affinity_mask():
    script = """
import os, torch
from monai_surfreg.runtime.workers import allowed_threads
torch.set_num_threads(8)
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
with allowed_threads():
    print(torch.get_num_threads())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"


def test_a_run_gives_back_its_folder_and_its_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    with torch_threads(3):
        for _ in range(2):
            with Run("test").started(tmp_path / "run"):
                assert (torch.get_num_threads(), torch.backends.cudnn.benchmark) == (1, True)
                with pytest.raises(InputError, match="in use"), Run("other").started(tmp_path / "run"):
                    pass
            assert (torch.get_num_threads(), torch.backends.cudnn.benchmark) == (3, False)
    assert list(tmp_path.iterdir()) == []
