"""How every benchmark is measured."""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

import psutil
import torch
from ignite.engine import Events

ROOT = Path(__file__).parents[1]


class Cost(NamedTuple):
    """Wall-clock time, and peak memory: of a whole command, or what a call adds.

    On CUDA, the memory of a call and of a training iteration is the GPU's.
    """

    seconds: float
    peak_bytes: float


def _gpus_in_use():
    """torch.cuda's functions default to GPU 0, which need not be the one that --device names."""
    count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    return [index for index in range(count) if torch.cuda.memory_reserved(index)]


def now():
    for gpu in _gpus_in_use():
        torch.cuda.synchronize(gpu)
    return time.perf_counter()


def _peak_gpu_bytes():
    return sum(map(torch.cuda.max_memory_allocated, _gpus_in_use()))


def _first_call(work):
    process, finished = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not finished.wait(0.001):
            sizes.append(process.memory_info().rss)

    for gpu in _gpus_in_use():
        torch.cuda.reset_peak_memory_stats(gpu)
    held = _peak_gpu_bytes()
    threading.Thread(target=watch, daemon=True).start()
    started = now()
    work()
    seconds = now() - started
    finished.set()
    return Cost(seconds, _peak_gpu_bytes() - held or max(sizes) - sizes[0])


def measure(work):
    """The median time of about a second of calls, and at least three, after a first one that gives the memory."""
    first = _first_call(work)
    if first.seconds > 15:
        return first
    marks = [now()]
    while len(marks) < 4 or marks[-1] - marks[0] < 1:
        work()
        marks.append(now())
    return first._replace(seconds=statistics.median(later - earlier for earlier, later in itertools.pairwise(marks)))


def run_module(*words):
    """The cost of a real command line with a scratch output folder, and what it printed."""
    torch.cuda.empty_cache()  # the command shares the GPU with this process
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("w+") as log:
        command = [sys.executable, "-m", *map(str, words), "--output_dir", f"{scratch}/run"]
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log)
        peak = 0  # ru_maxrss would start from the size of this process
        while not (ended := os.waitpid(process.pid, os.WNOHANG))[0]:
            peak = max(peak, psutil.Process(process.pid).memory_info().rss)
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        log.seek(0)
        if ended[1]:
            raise RuntimeError(log.read())
        return Cost(seconds, peak), log.read()


def run_config(config, *options, overlay="{}"):
    """:func:`run_module` for a bundle's config, with the JSON text ``overlay`` merged into it."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "overlay.json").write_text(overlay)
        files = [str(ROOT / "bundles" / config), f"{scratch}/overlay.json"]
        return run_module("monai.bundle", "run", "--config_file", files, *options)


class IterationTimer:
    """A handler that times whole iterations of a bundle's trainer, loading included, and then stops it."""

    def __init__(self, repeats, warmups=4):
        self.count, self.warmups, self.marks = repeats + warmups, warmups, []

    def attach(self, engine):
        """Follow the engine."""
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._mark)

    def _mark(self):
        self.marks.append(now())
        if len(self.marks) == self.count:
            steps = itertools.pairwise(self.marks[self.warmups - 1 :])
            print(f"\nseconds {statistics.median(later - earlier for earlier, later in steps)} {_peak_gpu_bytes()} ")
            raise SystemExit(0)


def bundle_iteration(bundle, *options, repeats=9):
    """An iteration of the real command line, by default on the bundle's demo cohort."""
    timer = f'{{"+train::handlers": [{{"_target_": "benchmarks.timing.IterationTimer", "repeats": {repeats}}}]}}'
    cost, log = run_config(f"{bundle}/train.json", "--max_minutes", 600, *options, overlay=timer)
    seconds, gpu_bytes = map(float, log.split("\nseconds ")[-1].split()[:2])
    return Cost(seconds, gpu_bytes or cost.peak_bytes)
