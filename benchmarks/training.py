"""A training iteration through each bundle, against a float32 step of MONAI's network of the same kind."""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from monai.networks.nets import ViT, VoxelMorph

from benchmarks.timing import median_seconds
from monai_surfreg.losses import GradientLoss

ROOT = Path(__file__).parents[1]
SIZE = (96, 112, 96)


def bundle_iteration(bundle, device, *options, repeats=7):
    """Seconds for an iteration of the real command line, on the bundle's demo cohort."""
    timer = f"[{{'_target_': 'benchmarks.timing.IterationTimer', 'repeats': {repeats}}}]"
    with tempfile.TemporaryDirectory() as scratch:
        overlay = Path(scratch, "timer.json")
        overlay.write_text(f'{{"+train::handlers": {timer}}}'.replace("'", '"'))
        configs = str([str(ROOT / "bundles" / bundle / "train.json"), str(overlay)])
        command = [sys.executable, "-m", "monai.bundle", "run", "--config_file", configs, "--device", device]
        command += ["--output_dir", f"{scratch}/run", "--max_minutes", "600", *options]
        output = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    return float(output.split("seconds ")[-1])


def peer_step(network, loss):
    optimizer = torch.optim.Adam(network.parameters(), 1e-4)

    def step():
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return median_seconds(step, repeats=3)


def symtrans(device):
    network, (moving, fixed) = VoxelMorph(integration_steps=0).to(device), torch.rand(2, 1, 1, *SIZE, device=device)

    def loss():
        warped, field = network(moving, fixed)
        return F.mse_loss(warped, fixed) + 0.02 * GradientLoss()(field)

    peer = "MONAI VoxelMorph, float32", peer_step(network, loss)
    options = "--spatial_size", ",".join(map(str, SIZE)), "--spacing", "1.8", "--stages", "network"
    yield "SymTrans iteration", bundle_iteration("symtrans", device, *options), *peer
    yield (
        "SymTrans iteration, float32",
        bundle_iteration("symtrans", device, *options, "--precision", "float32", repeats=3),
        *peer,
    )
    yield "Pyramid iteration", bundle_iteration("symtrans", device, *options, "--architecture", "pyramid"), *peer


def sit(device):
    # 320 tokens of 459 values, as the demo's three channels give.
    network = ViT(
        459,
        (16, 20),
        1,
        192,
        768,
        12,
        3,
        "perceptron",
        classification=True,
        num_classes=1,
        spatial_dims=2,
        post_activation=None,
    ).to(device)
    patches, target = torch.randn(16, 459, 16, 20, device=device), torch.randn(16, 1, device=device)
    peer = "MONAI ViT, float32", peer_step(network, lambda: F.mse_loss(network(patches)[0], target))
    whole = "--patch_dropout", "0"
    yield "SiT-tiny step, all 320 patches", bundle_iteration("sit", device, *whole), *peer
    yield (
        "SiT-tiny step, all 320 patches, float32",
        bundle_iteration("sit", device, *whole, "--precision", "float32", repeats=3),
        *peer,
    )
    yield "SiT-tiny step, default patch dropout", bundle_iteration("sit", device), *peer
