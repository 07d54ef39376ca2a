"""Filters and resizing as one small matrix product per axis.

That runs at matrix speed, where 3-D pooling and depthwise convolution on a CPU do not.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monai_surfreg.geometry.volume.banded import Band, build_matrix, multiply_axes
from monai_surfreg.runtime.capture import is_captured


def _gaussian(size: int, sigma: float) -> np.ndarray:
    distance = np.abs(np.subtract.outer(np.arange(size), np.arange(size)))
    weights = np.exp(-0.5 * (distance / sigma) ** 2) * (distance <= math.ceil(3 * sigma))
    return weights / weights.sum(1, keepdims=True)


def _box(size: int, window: int) -> np.ndarray:
    inside = np.abs(np.subtract.outer(np.arange(size), np.arange(size))) <= window // 2
    return inside / inside.sum(1, keepdims=True)


def _linear(size: int, new_size: int, step: float, start: float, sigma: float) -> np.ndarray:
    positions = np.clip(start + step * np.arange(new_size), 0, size - 1)
    weights = np.maximum(0, 1 - np.abs(np.subtract.outer(positions, np.arange(size))))
    return weights @ _gaussian(size, sigma) if sigma > 0 else weights


@lru_cache(maxsize=256)
def _cached_band(*description: Any) -> Band:
    with torch.inference_mode(False):  # a band that is first made during inference may serve training later
        return Band(build_matrix(*description))


def _band(build: Callable[..., np.ndarray], values: Tensor, *arguments: float) -> Band:
    description = build, values.device, values.dtype if values.is_floating_point() else torch.float32, *arguments
    if not is_captured():
        return _cached_band(*description)
    from monai_surfreg.geometry.volume.captured import constant_matrix  # noqa: PLC0415 - see that module

    return Band(constant_matrix(*description))


def gaussian_smooth(values: Tensor, sigma: float | Sequence[float]) -> Tensor:
    """Smooth ``(B, C, *spatial)`` values by ``sigma`` voxels. Weights sum to one at the edge too, so constants stay."""
    sizes = values.shape[2:]
    sigmas = sigma if isinstance(sigma, Sequence) else [sigma] * len(sizes)
    bands = [
        _band(_gaussian, values, int(size), float(width)) if width > 0 else None
        for size, width in zip(sizes, sigmas, strict=True)
    ]
    return multiply_axes(values, bands)


def local_mean(values: Tensor, window: int) -> Tensor:
    """Mean of ``(B, C, *spatial)`` values over the part of each voxel's odd-sized window that is inside the image."""
    return multiply_axes(values, [_band(_box, values, int(size), window) for size in values.shape[2:]])


def antialiasing_sigma(step: float) -> float:
    """The blur, in old voxels, that suits samples taken every ``step`` old voxels."""
    return 0.4 * math.sqrt(max(step**2 - 1, 0))


def sample_lattice(
    values: Tensor, shape: Sequence[int], steps: Sequence[float], starts: Sequence[float], antialias: bool = False
) -> Tensor:
    """Interpolate ``(B, C, *spatial)`` values linearly at ``start + step * index`` on each axis, repeating the edge."""
    bands = [
        None
        if (int(new), step, start) == (int(old), 1, 0)
        else _band(_linear, values, int(old), int(new), step, start, antialias * antialiasing_sigma(step))
        for old, new, step, start in zip(values.shape[2:], shape, map(float, steps), map(float, starts), strict=True)
    ]
    return multiply_axes(values, bands)


def resize_image(image: Tensor, shape: Sequence[int], antialias: bool = False) -> Tensor:
    """Resize ``(B, C, *spatial)`` values linearly. The field of view stays the same."""
    steps = [int(old) / int(new) for old, new in zip(image.shape[2:], shape, strict=True)]
    return sample_lattice(image, shape, steps, [(step - 1) / 2 for step in steps], antialias)
