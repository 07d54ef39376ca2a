"""Local volume change of a displacement field."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from monai_surfreg.geometry.fields import check_field
from monai_surfreg.geometry.precision import at_least_float32
from monai_surfreg.geometry.separable import gaussian_smooth

_SLAB_VOXELS = 2**18  # nine derivatives of this many voxels stay in a CPU's cache


def central_differences(values: Tensor) -> list[Tensor]:
    """The derivative of ``(B, C, *spatial)`` values along each axis, as ``numpy.gradient``; zero along a flat axis."""
    return [_central_difference(values, axis) for axis in range(2, values.ndim)]


def _central_difference(values: Tensor, axis: int) -> Tensor:
    size = values.shape[axis]
    if size == 1:
        return torch.zeros_like(values)
    inner = (values.narrow(axis, 2, size - 2) - values.narrow(axis, 0, size - 2)).mul_(0.5)
    first, last = values.narrow(axis, 0, 2).diff(dim=axis), values.narrow(axis, size - 2, 2).diff(dim=axis)
    return torch.cat([first, inner, last], axis)


def determinant_of_derivatives(derivatives: Sequence[Tensor]) -> Tensor:
    """``det(I + du/dx)`` as ``(B, 1, ...)``, from the field's ``(B, N, ...)`` derivative along each axis."""
    columns = [list(derivative.split(1, 1)) for derivative in derivatives]
    for axis, column in enumerate(columns):
        column[axis] = column[axis] + 1
    if len(columns) == 2:
        (a, b), (c, d) = columns
        return _cross(a, d, b, c)
    (a, b, c), (d, e, f), (g, h, i) = columns
    return (a * _cross(e, i, f, h)).addcmul_(b, _cross(f, g, d, i)).addcmul_(c, _cross(d, h, e, g))


def _cross(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    return (a * b).addcmul_(c, d, value=-1)


def jacobian_determinant(field: Tensor) -> Tensor:
    """``(B, 1, *spatial)`` determinants by central differences, one-sided at the edge. A fold is a value <= 0."""
    check_field(field)
    field = at_least_float32(field)
    size = field.shape[2]
    thickness = max(_SLAB_VOXELS // field[:, 0, 0].numel(), 8) if field.is_cpu and not field.requires_grad else size
    slabs = []
    for start in range(0, size, thickness):
        halo = min(start, 1)
        derivatives = central_differences(field[:, :, start - halo : start + thickness + 1])
        slabs.append(determinant_of_derivatives(derivatives)[:, :, halo : halo + thickness])
    return torch.cat(slabs, 2)


def count_folds(field: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The number and the fraction of voxels with det J <= 0, each ``(B,)``, within a ``(B, 1, ...)`` mask if given.

    A voxel whose determinant is NaN counts as folded, so that a broken field never looks perfect.
    """
    folded = ~(jacobian_determinant(field) > 0).flatten(1)
    if mask is None:
        count = folded.count_nonzero(1)
        return count, count / folded.shape[1]
    if mask.shape[2:] != field.shape[2:]:
        raise ValueError(f"the mask has shape {tuple(mask.shape[2:])}, but the field has {tuple(field.shape[2:])}")
    counted = mask.flatten(1) != 0
    count = (folded & counted).count_nonzero(1)
    return count, count / counted.count_nonzero(1).clamp(min=1)


def remove_folds(field: Tensor, margin: float = 0.05, most_rounds: int = 50) -> Tensor:
    """Smooth a field around the voxels whose determinant is below ``margin``, until none is. The rest stays as it is."""
    for done in range(most_rounds):
        squeezed = jacobian_determinant(field) < margin
        if not squeezed.any():
            break
        share = (gaussian_smooth(squeezed.to(field.dtype), 1.0 + done / 10) * 30).clamp_(max=1)
        field = torch.lerp(field, gaussian_smooth(field, 0.8 + done / 10), share)
    return field
