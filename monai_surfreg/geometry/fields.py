"""Displacement fields: ``(B, N, *spatial)`` in voxels, on the fixed grid, pointing into the moving image."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from monai_surfreg.geometry.sampling import at_least_float32, field_to_positions, per_axis, sample_image
from monai_surfreg.geometry.separable import resize_image

_COARSEST_SIZE = 32


def check_field(field: Tensor) -> None:
    """Refuse a tensor that does not have one channel for each of its two or three spatial axes."""
    if field.ndim not in (4, 5) or field.shape[1] != field.ndim - 2:
        raise ValueError(f"a field has shape (B, 2, H, W) or (B, 3, H, W, D), got {tuple(field.shape)}")


def warp_image(image: Tensor, field: Tensor, mode: str = "linear", fill: float | None = None) -> Tensor:
    """``image(x + field(x))``. ``mode`` and ``fill`` are those of :func:`sample_image`."""
    check_field(field)
    return sample_image(image, field_to_positions(field), mode, fill)


def compose_fields(first: Tensor, second: Tensor) -> Tensor:
    """The one field that warps an image as ``first`` and then ``second`` do."""
    return second + warp_image(first, second)


def integrate_velocity(velocity: Tensor, steps: int = 7) -> Tensor:
    """The flow of a stationary velocity field, by scaling and squaring.

    The edge is repeated: the zeros that MONAI's ``DVF2DDF`` reads outside the grid shrink the field at its border.
    """
    field = at_least_float32(velocity) / 2**steps
    for _ in range(steps):
        field = compose_fields(field, field)
    return field


def resize_field(field: Tensor, shape: Sequence[int]) -> Tensor:
    """The same deformation on a finer or coarser grid over the same field of view."""
    check_field(field)
    field = at_least_float32(field)
    zoom = [int(new) / int(old) for new, old in zip(shape, field.shape[2:], strict=True)]
    return resize_image(field * per_axis(zoom, field), shape)


def invert_field(field: Tensor, iterations: int = 12) -> Tensor:
    """The field that undoes a fold-free one, solved from coarse to fine.

    The plain fixed-point iteration diverges where a field stretches by more than two, so its steps are damped there.
    """
    check_field(field)
    field = at_least_float32(field)
    shape = field.shape[2:]
    inverse = -field
    if max(shape) > _COARSEST_SIZE:
        inverse = resize_field(invert_field(resize_field(field, [(size + 1) // 2 for size in shape]), 2 * iterations), shape)
    best, least_error, damping = inverse, torch.full_like(field[:, :1], torch.inf), torch.ones_like(field[:, :1])
    best_residual = torch.zeros_like(field)
    for _ in range(iterations):
        residual = compose_fields(field, inverse)
        error = residual.square().sum(1, keepdim=True)
        better = error < least_error
        best, best_residual = torch.where(better, inverse, best), torch.where(better, residual, best_residual)
        damping = torch.where(error < 0.7 * least_error, damping, damping * 0.6)
        least_error = torch.minimum(error, least_error)
        inverse = torch.addcmul(best, best_residual, damping, value=-1)
    return inverse
