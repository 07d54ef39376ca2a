"""The optimisers that ``--optimizer`` names."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from monai_surfreg.devices import select_device

OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "sgd": partial(torch.optim.SGD, momentum=0.9),
}


def build_optimizer(
    network: nn.Module,
    name: str,
    learning_rate: float,
    weight_decay: float = 0.0,
    device: str | None = None,
    **options: object,
) -> torch.optim.Optimizer:
    """Move ``network`` to the device, and give a fused optimiser of its trainable parameters. Only weights decay."""
    groups: dict[bool, list[nn.Parameter]] = {True: [], False: []}
    for key, parameter in network.to(select_device(device)).named_parameters():
        if parameter.requires_grad:
            groups[parameter.ndim > 1 and key.endswith("weight")].append(parameter)
    parameters = [{"params": group, "weight_decay": weight_decay * decays} for decays, group in groups.items() if group]
    return OPTIMIZERS[name](parameters, lr=learning_rate, fused=True, **options)
