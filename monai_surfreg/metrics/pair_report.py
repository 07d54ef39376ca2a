"""The figures that evaluation and inference report for a registered pair."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from monai.utils import convert_to_tensor

from monai_surfreg.data.volumes import grid_of, to_batch
from monai_surfreg.geometry import count_folds
from monai_surfreg.geometry.grids import resample_to_grid
from monai_surfreg.geometry.mapping import centring_affine
from monai_surfreg.metrics.validation import shared_label_dice


def score_pair(pair: Mapping[str, Any], detailed: bool = False) -> dict[str, float]:
    """Scores of what ``RegistrationInferer`` gives. "Before" is with the fields of view centred on each other."""
    count, fraction = count_folds(convert_to_tensor(pair["warp"])[None])
    row = {"folded_voxels": int(count), "folded_percent": 100 * float(fraction), "seconds": pair["seconds"]}
    if "moving_label" not in pair or "fixed_label" not in pair:
        return row
    moving, warped, fixed = (to_batch(pair[key]).cpu() for key in ("moving_label", "warped_label", "fixed_label"))
    after = shared_label_dice(moving, warped, fixed)
    if not after:
        return row
    row = {"dice": float(np.mean([*after.values()])), **row}
    if detailed:
        source, target = grid_of(pair["moving"]), grid_of(pair["fixed"])
        centred = resample_to_grid(moving, source, target.moved(centring_affine(source, target)), "nearest", fill=0)
        before = shared_label_dice(moving, centred, fixed)
        row = {"dice_before": float(np.mean([*before.values()])), **row}
        for label in after:
            row |= {f"label_{label}_dice_before": before[label], f"label_{label}_dice": after[label]}
    return row


def summarise_pairs(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The mean of each column over the pairs, with those of single labels apart."""
    names = dict.fromkeys(name for row in rows for name in row if name != "id")
    means = {name: float(np.mean([float(row[name]) for row in rows if name in row])) for name in names}
    labels: dict[str, dict[str, float]] = {}
    for name in [name for name in means if name.startswith("label_")]:
        _, label, score = name.split("_", 2)
        labels.setdefault(label, {})[score] = means.pop(name)
    return {"pairs": len(rows), **means, "labels": labels}
