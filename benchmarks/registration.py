"""Registering raw pairs, against ANTs' SyN where antspyx is installed."""

import tempfile
import time

from monai.utils import optional_import

from benchmarks.timing import Cost, measure, run_config
from monai_surfreg import register
from monai_surfreg.cohorts.pairs import read_pairs
from monai_surfreg.data import ScanCohort
from monai_surfreg.inferers import RegistrationInferer
from monai_surfreg.transforms import LoadPaird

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
    start_up = run_config("symtrans/inference.json", "--device", device, "--help", "true")[0].seconds
    for stages in ["affine,refine", *["affine,network"] * bool(checkpoint)]:
        options = "--pairs", pairs_file, "--stages", stages, "--device", device
        cost = run_config("symtrans/inference.json", *options, *("--checkpoint", checkpoint) * bool(checkpoint))[0]
        work = f"A raw pair, `{stages}`, files written"
        yield work, cost._replace(seconds=cost.seconds / len(pairs)), "ANTs SyN", peer
        yield f"{work}, start-up aside", cost._replace(seconds=(cost.seconds - start_up) / len(pairs)), "ANTs SyN", peer
    inferer, loaded = RegistrationInferer(device=device), LoadPaird()(pairs[0])
    yield "The first pair alone, `affine,refine`, files aside", measure(lambda: inferer(loaded)), "ANTs SyN", peer
