"""Penalties on a displacement field."""

from __future__ import annotations

from torch import Tensor, nn

from monai_surfreg.geometry import jacobian_determinant
from monai_surfreg.geometry.fields import check_field
from monai_surfreg.geometry.precision import at_least_float32


class GradientLoss(nn.Module):
    """The mean, over the axes, of a field's mean squared forward difference, as in the SymTrans paper.

    MONAI's ``DiffusionLoss`` takes central differences, which cannot see a checkerboard, and sums over the axes.
    """

    def forward(self, field: Tensor) -> Tensor:
        """``(B, N, *spatial)`` to a scalar."""
        check_field(field)
        field = at_least_float32(field)
        terms = [field.diff(dim=axis).square().mean() for axis in range(2, field.ndim) if field.shape[axis] > 1]
        return sum(terms, field.new_zeros(())) / field.shape[1]


class FoldingLoss(nn.Module):
    """The mean amount by which a field's Jacobian determinant falls below ``margin``.

    A positive margin pushes back on a voxel before it folds.
    """

    def __init__(self, margin: float = 0.0) -> None:
        super().__init__()
        self.margin = margin

    def forward(self, field: Tensor) -> Tensor:
        """``(B, N, *spatial)`` to a scalar."""
        return (self.margin - jacobian_determinant(field)).relu().mean()
