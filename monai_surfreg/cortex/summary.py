"""The end of a SiT's evaluation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from monai_surfreg.cohorts.phenotypes import Phenotypes
from monai_surfreg.reports.predictions import pool_hemispheres, summarise_predictions
from monai_surfreg.visualize.predictions import plot_predictions


def report_predictions(rows: Sequence[Mapping[str, Any]], phenotypes: Phenotypes, output_dir: str) -> dict[str, Any]:
    """Draw ``predictions.png``, with both hemispheres of a person pooled, and summarise the scores.

    Args:
        rows: each hemisphere's row of the results table, with its targets.
        phenotypes: what the model predicts.
        output_dir: where the picture goes.

    Returns:
        The content of ``summary.json``.
    """
    outputs, targets, _ = pool_hemispheres(rows, phenotypes)
    plot_predictions(outputs, targets, phenotypes, Path(output_dir, "predictions.png"))
    return summarise_predictions(rows, phenotypes)
