"""The optimisers that ``--optimizer`` names."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from monai_surfreg.devices import select_device
from monai_surfreg.engines.muon import MuonAdamW

OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "muon": MuonAdamW,
    "sgd": partial(torch.optim.SGD, momentum=0.9),
}


def build_optimizer(
    network: nn.Module,
    name: str,
    learning_rate: float,
    weight_decay: float = 0.0,
    device: str | None = None,
    precision: str | None = None,
    **options: object,
) -> torch.optim.Optimizer:
    """Move ``network`` to the device, and give a fused optimiser of its trainable parameters. Only weights decay."""
    groups: dict[tuple[bool, bool], list[nn.Parameter]] = {}
    for key, parameter in network.to(select_device(device)).named_parameters():
        if parameter.requires_grad:
            decays = parameter.ndim > 1 and key.endswith("weight")
            # Depthwise kernels and the narrow first and last layers are no matrices between hidden features.
            groups.setdefault((decays, decays and min(parameter.shape[:2]) >= 8), []).append(parameter)
    parameters = [
        {"params": group, "weight_decay": weight_decay * decays, "matrices": matrices}
        for (decays, matrices), group in groups.items()
    ]
    if name == "muon":
        options["precision"] = precision
    return OPTIMIZERS[name](parameters, lr=learning_rate, fused=True, **options)
