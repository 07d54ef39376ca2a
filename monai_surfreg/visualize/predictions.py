"""Predictions against their targets."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from monai_surfreg.cohorts.phenotypes import Phenotypes
from monai_surfreg.runtime.files import atomic_path


def plot_predictions(outputs: np.ndarray, targets: np.ndarray, phenotypes: Phenotypes, path: str | Path) -> None:
    """Draw a scatter plot for each target, or a confusion matrix.

    Args:
        outputs: ``(people, targets)`` predictions in their own units, or ``(people, classes)`` probabilities.
        targets: ``(people, targets)`` true values, or ``(people, 1)`` class indices.
        phenotypes: names the targets and classes.
        path: the picture to write.
    """
    figure = Figure(figsize=(4.5 * len(phenotypes.targets), 4.5), layout="constrained")
    for index, axes in enumerate(figure.subplots(1, len(phenotypes.targets), squeeze=False)[0]):
        if phenotypes.classes:
            _confusion(axes, outputs.argmax(1), targets[:, 0], phenotypes.classes)
        else:
            axes.scatter(targets[:, index], outputs[:, index], s=14, label="person")
            axes.axline((phenotypes.baseline[index],) * 2, slope=1, color="black", linewidth=1, label="exact")
            axes.axhline(phenotypes.baseline[index], color="grey", linestyle="--", label="training mean")
            axes.legend()
        axes.set_xlabel(phenotypes.targets[index], parse_math=False)
        axes.set_ylabel("prediction")
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=100)


def _confusion(axes: Axes, predicted: np.ndarray, actual: np.ndarray, classes: list[str]) -> None:
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (predicted, actual), 1)
    axes.imshow(counts, cmap="Blues", origin="lower", vmax=1.5 * counts.max())
    axes.set_xticks(range(len(classes)), classes, parse_math=False)
    axes.set_yticks(range(len(classes)), classes, parse_math=False)
    for row, column in np.argwhere(counts):
        axes.text(column, row, counts[row, column], ha="center", va="center")
