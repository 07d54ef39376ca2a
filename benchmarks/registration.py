"""Registering raw pairs through inference.json, start-up and all files included, against ANTs' SyN."""

import os
import subprocess
import sys
import tempfile
import time

from benchmarks.training import ROOT
from monai_surfreg.data.pairs import read_pairs


def registration(device, pairs_file):
    import ants  # noqa: PLC0415 - pip install antspyx

    pairs = read_pairs(pairs_file)
    with tempfile.TemporaryDirectory() as scratch:
        command = [
            sys.executable,
            "-m",
            "monai.bundle",
            "run",
            "--config_file",
            ROOT / "bundles/symtrans/inference.json",
        ]
        command += ["--pairs", pairs_file, "--device", device, "--output_dir", f"{scratch}/ours"]
        started = time.perf_counter()
        _, status, usage = os.wait4(
            subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).pid, 0
        )
        ours = time.perf_counter() - started
        if status:
            raise RuntimeError(f"{command} failed")
        started = time.perf_counter()
        for pair in pairs:
            ants.registration(
                ants.image_read(pair["fixed"]), ants.image_read(pair["moving"]), "SyN", outprefix=f"{scratch}/"
            )
        peer = time.perf_counter() - started
    yield (
        f"A raw pair, `affine,refine` (peak {usage.ru_maxrss / 2**20:.1f} GB)",
        ours / len(pairs),
        "ANTs SyN",
        peer / len(pairs),
    )
