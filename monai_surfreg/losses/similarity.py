"""The image similarities that ``--similarity`` names."""

from __future__ import annotations

from collections.abc import Callable

from torch import Tensor, nn

from monai_surfreg.losses.correlation import LocalCorrelationLoss
from monai_surfreg.losses.weighting import weighted_mean


class SquaredErrorLoss(nn.Module):
    """The mean squared difference of two images, under an optional mask."""

    def forward(self, warped: Tensor, fixed: Tensor, mask: Tensor | None = None) -> Tensor:
        """Two ``(B, C, *spatial)`` images, and optional ``(B, 1, *spatial)`` weights, to a scalar."""
        return weighted_mean((warped - fixed).square(), mask)


SIMILARITIES: dict[str, Callable[[], nn.Module]] = {"lncc": LocalCorrelationLoss, "mse": SquaredErrorLoss}


def similarity_loss(similarity: str | nn.Module) -> nn.Module:
    """The loss of that name. A module that is called as ``loss(warped, fixed, mask)`` is passed through."""
    if not isinstance(similarity, str):
        return similarity
    if similarity not in SIMILARITIES:
        raise ValueError(f"similarity must be one of {', '.join(SIMILARITIES)}, got {similarity!r}")
    return SIMILARITIES[similarity]()
