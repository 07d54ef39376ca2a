"""Losses and metrics through their public classes, on a small and a large grid."""

import numpy as np
import torch
from monai.losses import LocalNormalizedCrossCorrelationLoss
from monai.metrics import DiceMetric
from monai.networks import one_hot

from benchmarks.timing import median_seconds
from monai_surfreg.losses import LocalCorrelationLoss
from monai_surfreg.metrics import LabelDiceMetric
from monai_surfreg.transforms import CountFolds


def numpy_folds(field):
    derivatives = np.stack(np.gradient(field, axis=(1, 2, 3)), -1)
    return np.sum(np.linalg.det(np.moveaxis(derivatives, 0, -2) + np.eye(3, dtype=field.dtype)) <= 0)


def on_grid(shape, device):
    size = "x".join(map(str, shape))
    warped, fixed = torch.rand(1, 1, *shape, device=device, requires_grad=True), torch.rand(1, 1, *shape, device=device)
    ours, peer = LocalCorrelationLoss(5), LocalNormalizedCrossCorrelationLoss(kernel_size=5)
    times = [median_seconds(lambda loss=loss: loss(warped, fixed).backward(), 2) for loss in (ours, peer)]
    yield f"Local correlation with gradient, {size}", times[0], "MONAI's", times[1]

    field = 0.3 * torch.randn(3, *shape, device=device)
    array = field.cpu().numpy()
    yield (
        f"Fold count, {size}",
        median_seconds(lambda: CountFolds()(field)),
        "numpy",
        median_seconds(lambda: numpy_folds(array), 1, 0),
    )

    labels = torch.randint(36, (2, 1, 1, *shape), device=device, dtype=torch.int32)
    one_hot_route = median_seconds(
        lambda: DiceMetric(include_background=False)(*(one_hot(maps, 36) for maps in labels)), 1, 0
    )
    yield (
        f"Dice over 35 labels, {size}",
        median_seconds(lambda: LabelDiceMetric()(*labels)),
        "MONAI, one-hot",
        one_hot_route,
    )


def fields(device):
    for shape in ((45, 53, 38), (160, 192, 224)):
        yield from on_grid(shape, device)
