"""Time our features beside their peers, and print a Markdown table."""

import argparse
import platform

import torch

from benchmarks.fields import fields
from benchmarks.registration import registration
from benchmarks.surfaces import resampling
from benchmarks.training import sit, symtrans
from monai_surfreg.devices import has_native_bfloat16, select_device

BENCHMARKS = {benchmark.__name__: benchmark for benchmark in (symtrans, sit, resampling, fields)}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("--only", nargs="*", choices=BENCHMARKS, default=list(BENCHMARKS))
parser.add_argument("--device")
parser.add_argument("--pairs", help="a pairs file to register with ANTs too; needs antspyx")
arguments = parser.parse_args()
device = select_device(arguments.device)

print(f"{platform.machine()}, {device}, {torch.get_num_threads()} threads, torch {torch.__version__}, ", end="")
print(f"native bfloat16: {has_native_bfloat16(device)}\n")
print("| Work | Seconds | Peer | Seconds | Ratio |\n|---|---|---|---|---|")
chosen = [BENCHMARKS[name](str(device)) for name in arguments.only]
for rows in chosen + ([registration(str(device), arguments.pairs)] if arguments.pairs else []):
    for work, ours, peer, theirs in rows:
        print(f"| {work} | {ours:.3g} | {peer} | {theirs:.3g} | {theirs / ours:.1f}x |", flush=True)
