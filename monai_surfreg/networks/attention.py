"""Scaled dot-product attention on ``(B, heads, tokens, width)`` tensors."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor

from monai_surfreg.runtime.capture import runs_eagerly_on_cpu

_MOST_PLAIN_KEYS = 512


def attention_matrix(queries: Tensor, keys: Tensor) -> Tensor:
    """``(B, heads, queries, keys)``, with rows that sum to one."""
    return (queries @ (keys * queries.shape[-1] ** -0.5).mT).softmax(-1)


def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """The attended values with the heads side by side: ``(B, queries, heads * width)``."""
    if (
        runs_eagerly_on_cpu(queries) and keys.shape[2] <= _MOST_PLAIN_KEYS
    ):  # there, plain products beat the fused kernel
        attended = attention_matrix(queries, keys) @ values
    else:
        attended = F.scaled_dot_product_attention(queries, keys, values)
    return attended.transpose(1, 2).flatten(2)
