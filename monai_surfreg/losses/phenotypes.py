"""The loss of a phenotype task."""

from __future__ import annotations

from torch import nn


def phenotype_loss(task: str) -> nn.Module:
    """The mean squared error for ``"regression"``, as in the SiT paper, or cross-entropy for ``"classification"``."""
    return {"regression": nn.MSELoss, "classification": nn.CrossEntropyLoss}[task]()
