"""The rows and the summary that evaluation and inference report for a SiT."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from monai_surfreg.cohorts.phenotypes import Phenotypes
from monai_surfreg.io.tables import spreadsheet_text


def output_columns(phenotypes: Phenotypes) -> list[str]:
    """Return the column of each network output: ``prediction``, ``prediction_<name>`` or ``probability_<class>``."""
    return [f"probability_{name}" for name in phenotypes.classes] or [
        name.replace("target", "prediction", 1) for name in phenotypes.targets
    ]


def prediction_row(case: Mapping[str, Any], outputs: Sequence[float], phenotypes: Phenotypes) -> dict[str, Any]:
    """Make a case's row of the results table.

    Args:
        case: with its ``subject``, ``hemisphere`` and ``targets``.
        outputs: the decoded outputs: targets in their own units, or class probabilities.
        phenotypes: what the model predicts.

    Returns:
        The cells by column: who it is, the outputs, and the targets if they were read.
    """
    row = {"subject": case["subject"], "hemisphere": case["hemisphere"]}
    if phenotypes.classes:
        row["prediction"] = phenotypes.classes[int(np.argmax(outputs))]
    row |= dict(zip(output_columns(phenotypes), outputs, strict=True))
    return row | {name: value for name, value in case["targets"].items() if name in phenotypes.targets}


def pool_hemispheres(
    rows: Sequence[Mapping[str, Any]], phenotypes: Phenotypes
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Average the outputs of each visit, which is the rows of one person that have the same targets.

    Args:
        rows: from :func:`prediction_row`, or read back from the table.
        phenotypes: what the model predicts.

    Returns:
        The ``(visits, outputs)`` means, the ``(visits, targets)`` targets or class indices, and each visit's person.
    """
    visits = defaultdict(list)
    for row in rows:
        visits[spreadsheet_text(row["subject"]), *_targets(row, phenotypes)].append(
            [float(row[name]) for name in output_columns(phenotypes)]
        )
    return (
        np.array([np.mean(outputs, 0) for outputs in visits.values()]),
        np.array([key[1:] for key in visits]),
        [str(key[0]) for key in visits],
    )


def _targets(row: Mapping[str, Any], phenotypes: Phenotypes) -> list[float]:
    if phenotypes.classes:  # a resumed row has been through the table
        return [[*map(spreadsheet_text, phenotypes.classes)].index(spreadsheet_text(row[phenotypes.targets[0]]))]
    return [float(row[name]) for name in phenotypes.targets]


def summarise_predictions(rows: Sequence[Mapping[str, Any]], phenotypes: Phenotypes) -> dict[str, Any]:
    """Score an evaluation.

    Args:
        rows: from :func:`prediction_row`, or read back from the table.
        phenotypes: what the model predicts.

    Returns:
        The numbers of hemispheres and people, and the mean absolute error or the accuracy: per hemisphere, per
        person, and per person for the constant prediction of training. With several targets, also for each.
    """

    def scores(outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return outputs.argmax(-1)[..., None] == targets if phenotypes.classes else np.abs(outputs - targets)

    def per_person(values: np.ndarray) -> np.ndarray:
        index = np.unique(people, return_inverse=True)[1]
        return np.average(values, axis=0, weights=1 / np.bincount(index)[index])

    pooled, pooled_targets, people = pool_hemispheres(rows, phenotypes)
    outputs = np.array([[float(row[name]) for name in output_columns(phenotypes)] for row in rows])
    name = "accuracy" if phenotypes.classes else "mae"
    by_target = {
        f"{name}_hemisphere": scores(outputs, np.array([_targets(row, phenotypes) for row in rows])).mean(0),
        f"{name}_subject": per_person(scores(pooled, pooled_targets)),
        f"{name}_baseline": per_person(scores(np.array(phenotypes.baseline), pooled_targets)),
    }
    summary: dict[str, Any] = {"hemispheres": len(rows), "subjects": len(set(people))}
    summary |= {key: float(values.mean()) for key, values in by_target.items()}
    if len(phenotypes.targets) > 1:
        summary["targets"] = {
            target: {key: float(values[index]) for key, values in by_target.items()}
            for index, target in enumerate(phenotypes.targets)
        }
    return summary
