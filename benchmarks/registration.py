"""Registering raw pairs, against ANTs' SyN where antspyx is installed."""

import tempfile
import time

from monai.utils import optional_import

from benchmarks.timing import Cost, measure, run_config, run_module
from monai_surfreg import register
from monai_surfreg.cohorts.pairs import read_pairs
from monai_surfreg.data import ScanCohort

ants, has_ants = optional_import("ants")


def syn(pair):
    with tempfile.TemporaryDirectory() as scratch:
        ants.registration(
            ants.image_read(pair["fixed"]), ants.image_read(pair["moving"]), "SyN", outprefix=f"{scratch}/"
        )


def small_pair(device):
    with tempfile.TemporaryDirectory() as scratch:
        pair = dict(
            zip(("moving", "fixed"), (case["image"] for case in ScanCohort(demo_dir=scratch).cases), strict=False)
        )
        ours = measure(lambda: register(**pair, device=device))
        yield "`register()`, a 4 mm pair", ours, "ANTs SyN", measure(lambda: syn(pair)) if has_ants else None


def raw_pairs(device, pairs_file, checkpoint):
    """Seconds for each pair. Our commands include their start-up and all files; ANTs only reads and registers."""
    pairs, peer = read_pairs(pairs_file), None
    if has_ants:
        started = time.perf_counter()
        for pair in pairs:
            syn(pair)
        peer = Cost((time.perf_counter() - started) / len(pairs), None)
    for stages in ["affine,refine", "affine,network"] if checkpoint else ["affine,refine"]:
        options = ["--pairs", pairs_file, "--stages", stages, "--device", device]
        options += ["--checkpoint", checkpoint] if checkpoint else []
        costs = {
            "surfreg register": run_module("monai_surfreg", "register", *options)[0],
            "inference.json": run_config("symtrans/inference.json", *options)[0],
        }
        for name, cost in costs.items():
            yield (
                f"`{name}`, `{stages}`, a pair of the batch",
                cost._replace(seconds=cost.seconds / len(pairs)),
                "ANTs SyN",
                peer,
            )
    first = run_module("monai_surfreg", "register", pairs[0]["moving"], pairs[0]["fixed"], "--device", device)[0]
    yield "`surfreg register`, the first pair alone", first, "ANTs SyN", peer
