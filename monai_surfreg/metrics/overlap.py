"""Dice on label maps with sparse ids. MONAI's ``DiceMetric`` needs one-hot input, at 27 MB a label for a 1 mm brain."""

from __future__ import annotations

import torch
from monai.utils import convert_to_tensor
from torch import Tensor

from monai_surfreg.geometry.labels import index_labels
from monai_surfreg.metrics.per_case import MeanOverCases


def dice_per_label(warped: Tensor, fixed: Tensor) -> dict[int, float]:
    """Dice of each id but 0 that occurs in either of two label maps of one shape."""
    if warped.shape != fixed.shape:
        raise ValueError(f"the label maps differ in shape: {tuple(warped.shape)} and {tuple(fixed.shape)}")
    ids, index = index_labels(torch.stack([convert_to_tensor(warped), convert_to_tensor(fixed)]).flatten(1))
    volume = index.flatten().bincount(minlength=len(ids))
    # Voxels that disagree are counted in an extra bin, which is quicker than selecting the others.
    overlap = torch.where(index[0] == index[1], index[0], len(ids)).bincount(minlength=len(ids))[: len(ids)]
    present = (volume > 0) & (ids != 0)
    return dict(zip(ids[present].tolist(), (2 * overlap[present].double() / volume[present]).tolist(), strict=True))


class LabelDiceMetric(MeanOverCases):
    """Mean Dice over the ids, but 0, that occur in either map. Call it with two ``(B, 1, *spatial)`` label maps."""

    def _compute_tensor(self, y_pred: Tensor, y: Tensor | None = None, **kwargs: object) -> Tensor:
        if y is None:
            raise ValueError("Dice needs the fixed label map as y")
        scores = [list(dice_per_label(*maps).values()) for maps in zip(y_pred, y, strict=True)]
        return torch.stack([torch.tensor(case, device=y.device).mean() for case in scores])[:, None]
