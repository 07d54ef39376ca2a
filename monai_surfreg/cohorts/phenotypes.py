"""Targets and confounds: between a manifest's units and a network's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monai_surfreg.cohorts.manifests import Case
from monai_surfreg.errors import InputError, raise_problems

TASKS = ("regression", "classification")
_MAX_CLASSES = 1000  # a column with more is an id or a measurement


@dataclass(frozen=True)
class Phenotypes:
    """What a SiT predicts and is told, as fitted on the training cases.

    Attributes:
        targets: the names of the target columns.
        baseline: the constant prediction: each target's training mean, or the share of each class.
        classes: the classes of the one target, in the order of the network's outputs. Empty for regression.
        confounds: the names of the confound columns.
        scaling: for each numeric column, the offset and the factor from the network's units to its own.
    """

    targets: list[str] = field(default_factory=list)
    baseline: list[float] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    confounds: list[str] = field(default_factory=list)
    scaling: dict[str, list[float]] = field(default_factory=dict)

    @property
    def task(self) -> str:
        """``"regression"`` or ``"classification"``."""
        return "classification" if self.classes else "regression"

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that rebuild this."""
        return asdict(self)

    def problems(self, cases: Sequence[Case], need_targets: bool = True) -> list[str]:
        """List what keeps cases from being encoded.

        Args:
            cases: each with ``targets`` and ``confounds`` by column name.
            need_targets: false for inference, which checks only the confounds.

        Returns:
            A message for each missing column, empty cell and unknown class.
        """
        found = []
        for key, names in (("confounds", self.confounds), ("targets", self.targets if need_targets else [])):
            for name in names:
                if name not in cases[0][key]:
                    found.append(f"the model needs the column {name}, which the data lacks or leaves empty")
                    continue
                for case in cases:
                    value, where = case[key][name], case.get("where", case["id"])
                    if value is None:
                        found.append(f"{where}: {name} is empty")
                    elif key == "targets" and self.classes and value not in self.classes:
                        found.append(
                            f"{where}: the class {value} is not among those trained on: {', '.join(self.classes)}"
                        )
        return found

    def encode(self, case: Case, with_targets: bool = True) -> dict[str, Tensor]:
        """Convert a case's values to the network's units.

        Args:
            case: with ``targets`` and ``confounds`` by column name.
            with_targets: false leaves the target out.

        Returns:
            Those of these that the model has: ``confounds`` as ``(confounds,)``, and ``target`` as ``(targets,)`` or a
            class index.
        """
        item = {}
        if self.confounds:
            item["confounds"] = self._scaled(case["confounds"], self.confounds)
        if with_targets and self.classes:
            item["target"] = torch.tensor(self.classes.index(case["targets"][self.targets[0]]))
        elif with_targets and self.targets:
            item["target"] = self._scaled(case["targets"], self.targets)
        return item

    def _scaled(self, values: dict[str, float], names: list[str]) -> Tensor:
        return torch.tensor([(values[name] - self.scaling[name][0]) / self.scaling[name][1] for name in names])

    def decode(self, output: Tensor) -> Tensor:
        """A network's ``(..., outputs)`` as targets in their own units, or as class probabilities."""
        if self.classes:
            return output.double().softmax(-1)
        offset, factor = torch.tensor(
            [self.scaling[name] for name in self.targets], dtype=torch.float64, device=output.device
        ).T
        return output * factor + offset


def fit_phenotypes(
    train: Sequence[Case], validation: Sequence[Case], task: str, standardize: bool = True
) -> Phenotypes:
    """Fit the scaling or the classes on the training cases, and check both splits.

    Args:
        train: the cases to fit on.
        validation: cases that are only checked.
        task: ``"regression"`` or ``"classification"``.
        standardize: regress targets at mean 0 and standard deviation 1, so that one learning rate suits any unit.

    Returns:
        The fitted description.

    Raises:
        InputError: for missing targets, empty cells, or classes that cannot be trained on.
    """
    targets, confounds = list(train[0]["targets"]), list(train[0]["confounds"])
    if not targets:
        raise InputError("the data has no targets; add a target column, or use pretrain.json, which needs none")
    raise_problems(Phenotypes(targets, confounds=confounds).problems([*train, *validation]))

    def moments(key: str, name: str) -> list[float]:
        values = [case[key][name] for case in train]
        return [float(np.mean(values)), float(np.std(values)) or 1.0]

    scaling = {name: moments("confounds", name) for name in confounds}
    if task == "regression":
        scaling |= {name: moments("targets", name) if standardize else [0.0, 1.0] for name in targets}
        return Phenotypes(targets, [moments("targets", name)[0] for name in targets], [], confounds, scaling)
    counts = Counter(case["targets"][targets[0]] for case in train)
    classes = sorted(counts)
    if len(targets) > 1 or not 2 <= len(classes) <= _MAX_CLASSES:
        raise InputError(
            f"classification takes one target with 2 to {_MAX_CLASSES} classes, got {len(targets)} with {len(classes)}"
        )
    if len({name.casefold() for name in classes}) < len(classes):
        raise InputError(f"some classes differ only in case: {', '.join(classes)}; spell each one way")
    phenotypes = Phenotypes(targets, [counts[name] / len(train) for name in classes], classes, confounds, scaling)
    raise_problems(phenotypes.problems(validation))
    return phenotypes
