"""Averaging a loss over part of an image."""

from __future__ import annotations

from torch import Tensor


def weighted_mean(values: Tensor, weights: Tensor | None) -> Tensor:
    """The mean of ``(B, C, ...)`` values under optional ``(B, 1, ...)`` weights; zero if they are all zero."""
    if weights is None:
        return values.mean()
    weights = weights.to(values.dtype)
    return (values * weights).mean() / weights.mean().clamp(min=1e-12)
