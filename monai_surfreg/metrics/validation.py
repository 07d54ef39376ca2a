"""The scores by which training picks its best model. The first one in a result decides."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from monai_surfreg.geometry import count_folds, warp_image
from monai_surfreg.geometry.labels import label_ids
from monai_surfreg.metrics.overlap import dice_per_label


def shared_label_dice(moving: Tensor, warped: Tensor, fixed: Tensor) -> dict[int, float]:
    """Dice of the ids that the moving and the fixed map both hold. A label that the warp erased scores 0."""
    shared = set(label_ids(moving).tolist()) & set(label_ids(fixed).tolist())
    return {label: dice for label, dice in dice_per_label(warped, fixed).items() if label in shared}


class RegistrationScores:
    """Dice if there are labels, the loss, and the percentage of folded voxels, for a batch of fields."""

    def __init__(self, loss: Callable[..., Tensor]) -> None:
        self.loss = loss

    def __call__(self, field: Tensor, pair: Tensor, labels: Tensor | None, masks: Tensor | None) -> dict[str, Tensor]:
        """The arguments are those of ``RegistrationLoss``."""
        scores = {"loss": self.loss(field, pair, labels, masks), "folded_percent": 100 * count_folds(field)[1]}
        if labels is None:
            return scores
        cases = zip(labels[:, 0], warp_image(labels[:, :1], field, "nearest")[:, 0], labels[:, 1], strict=True)
        return {
            "dice": torch.stack([torch.tensor([*shared_label_dice(*case).values()]).mean() for case in cases]),
            **scores,
        }
