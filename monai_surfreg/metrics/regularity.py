"""How well a displacement field behaves. Each metric is called with ``(B, N, *spatial)`` fields and optional masks."""

from __future__ import annotations

from monai.utils import convert_to_tensor
from torch import Tensor

from monai_surfreg.geometry import count_folds
from monai_surfreg.metrics.per_case import MeanOverCases


class FoldingMetric(MeanOverCases):
    """Voxels with det J <= 0 by central differences: their fraction, or with ``fraction=False`` the paper's count."""

    def __init__(self, fraction: bool = True) -> None:
        super().__init__()
        self.fraction = fraction

    def _compute_tensor(self, y_pred: Tensor, y: Tensor | None = None, **kwargs: object) -> Tensor:
        count, fraction = count_folds(convert_to_tensor(y_pred), None if y is None else convert_to_tensor(y))
        return (fraction if self.fraction else count.double())[:, None]
