"""Local volume change of a displacement field."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monai_surfreg.geometry.volume.fields import check_field
from monai_surfreg.geometry.volume.separable import gaussian_smooth
from monai_surfreg.runtime.capture import is_captured, runs_eagerly_on_cpu
from monai_surfreg.runtime.precision import at_least_float32

_SLAB_VOXELS = 2**18  # nine derivatives of this many voxels stay in a CPU's cache


def central_differences(values: Tensor) -> list[Tensor]:
    """The derivative of ``(B, C, *spatial)`` values along each axis, as ``numpy.gradient``; zero along a flat axis."""
    difference = _central_difference if is_captured() else _CentralDifference.apply
    return [difference(values, axis) for axis in range(2, values.ndim)]


class _CentralDifference(torch.autograd.Function):
    """Autograd would fill a whole volume with zeros for each of the slices."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, axis: int) -> Tensor:
        ctx.axis = axis
        return _central_difference(values, axis)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        axis, size, result = ctx.axis, gradient.shape[ctx.axis], torch.zeros_like(gradient)
        # Each part of the result is a weight times the value ahead of it, less the one behind.
        for start, length, ahead, behind, weight in (
            ((1, size - 2, 2, 0, 0.5), (0, 1, 1, 0, 1), (size - 1, 1, size - 1, size - 2, 1)) if size > 1 else ()
        ):
            result.narrow(axis, ahead, length).add_(gradient.narrow(axis, start, length), alpha=weight)
            result.narrow(axis, behind, length).sub_(gradient.narrow(axis, start, length), alpha=weight)
        return result, None


def _central_difference(values: Tensor, axis: int) -> Tensor:
    size = values.shape[axis]
    if size == 1:
        return torch.zeros_like(values)
    ahead, behind = (values.narrow(axis, start, size - 2) for start in (2, 0))
    first, last = (values.narrow(axis, start + 1, 1) - values.narrow(axis, start, 1) for start in (0, size - 2))
    if is_captured():
        return torch.cat([first, (ahead - behind) / 2, last], axis)
    slope = torch.empty_like(values)  # in the same memory layout
    torch.sub(ahead, behind, out=slope.narrow(axis, 1, size - 2)).mul_(0.5)
    slope.narrow(axis, 0, 1).copy_(first)
    slope.narrow(axis, size - 1, 1).copy_(last)
    return slope


def _determinant(changes: Sequence[Tensor], edges: np.ndarray) -> Tensor:
    """The ``(B, 1, ...)`` determinant of the N ``edges`` once the ``(B, N, ...)`` change along each is added."""
    columns = [
        [part + float(length) if length else part for part, length in zip(change.split(1, 1), edge, strict=True)]
        for change, edge in zip(changes, edges, strict=True)
    ]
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
    in_slabs = runs_eagerly_on_cpu(field) and not field.requires_grad
    thickness = max(_SLAB_VOXELS // field[:, 0, 0].numel(), 8) if in_slabs else size
    slabs = []
    for start in range(0, size, thickness):
        halo = min(start, 1)
        derivatives = central_differences(field[:, :, start - halo : start + thickness + 1])
        slabs.append(_determinant(derivatives, np.eye(len(derivatives)))[:, :, halo : halo + thickness])
    return torch.cat(slabs, 2)


def determinants_below(field: Tensor, limit: float) -> Tensor:
    """The values of :func:`jacobian_determinant` that are below ``limit``, or NaN. Only they cost a backward pass."""
    field = at_least_float32(field)
    (voxels,) = (~(jacobian_determinant(field.detach()) >= limit)).flatten().nonzero(as_tuple=True)
    neighbours, distances = [], []
    for axis, size in enumerate(field.shape[2:], 2):
        stride = field.shape[axis + 1 :].numel()
        ahead, behind = ((voxels // stride % size != edge).long() for edge in (size - 1, 0))
        neighbours += [voxels + stride * ahead, voxels - stride * behind]
        distances.append((ahead + behind).clamp_(min=1))
    dims = field.shape[1]
    values = (
        field.transpose(0, 1)
        .flatten(1)
        .gather(1, torch.cat(neighbours).expand(dims, -1))
        .view(dims, dims, 2, len(voxels))
    )
    changes = (values[:, :, 0] - values[:, :, 1]) / torch.stack(distances)
    return _determinant(changes[None].unbind(2), np.eye(dims)).flatten()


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


def inverted_volume(field: Tensor) -> Tensor:
    """``(B, 1, *spatial)``: how much volume, in voxels, is turned inside out at each voxel; 0 on the border.

    Each cell is cut into triangles or tetrahedra in both possible ways, and the negative volumes are averaged.
    """
    check_field(field)
    field, dims = at_least_float32(field), field.shape[1]
    simplices = [np.diag(signs) for signs in itertools.product((1, -1), repeat=dims)]
    if dims == 3:  # the large tetrahedron in the middle of a cube
        simplices += [sign * (1 - np.eye(3, dtype=int)) for sign in (1, -1)]

    def inner(values: Tensor, offset: Sequence[int] | np.ndarray) -> Tensor:
        for axis, step in enumerate(offset, 2):
            values = values.narrow(axis, 1 + step, values.shape[axis] - 2) if values.shape[axis] > 1 else values
        return values

    volume, centre = torch.zeros_like(field[:, :1]), [0] * dims
    for edges in simplices:
        determinant = _determinant([inner(field, edge) - inner(field, centre) for edge in edges], edges)
        inner(volume, centre).add_((determinant * -np.sign(np.linalg.det(edges))).relu_())
    return volume / (2 * math.factorial(dims))


def remove_folds(field: Tensor, margin: float = 0.02, most_rounds: int = 80) -> Tensor:
    """Smooth a field around the voxels whose determinant is below ``margin``, until none is. The rest is kept.

    It starts gently, since a field folds just where it follows a boundary closely, and widens for stubborn folds.
    """
    for done in range(most_rounds):
        squeezed = jacobian_determinant(field) < margin
        if not squeezed.any():
            break
        widening = (done / 25) ** 2
        share = gaussian_smooth(squeezed.to(field.dtype), 0.7 + widening).mul_(2 + 50 * widening).clamp_(max=1)
        field = torch.lerp(field, gaussian_smooth(field, 0.6 + widening), share)
    return field


def log_jacobian(field: Tensor) -> Tensor:
    """The logarithm of :func:`jacobian_determinant`, in which a fold counts as a determinant of 1e-9."""
    return jacobian_determinant(field).clamp(min=1e-9).log()
