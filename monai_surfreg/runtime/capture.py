"""Telling an ordinary call from one that ``torch.compile``, ``torch.export`` or ``torch.jit.trace`` records."""

from __future__ import annotations

import torch
from torch import Tensor


def is_captured() -> bool:
    """Whether a graph is being recorded, which must then hold only plain operations and serve any batch size."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def runs_eagerly_on_cpu(values: Tensor) -> bool:
    """Whether to take a path that is tuned to a CPU's caches and threads."""
    return values.is_cpu and not is_captured()
