"""Pairs of scans: drawn from a cohort for training, or listed for evaluation and inference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from monai_surfreg.data.manifests import Case, table_to_cases
from monai_surfreg.data.scan_cohort import ScanCohort, scan_name
from monai_surfreg.data.tables import read_table
from monai_surfreg.errors import InputError, raise_problems

PAIR_COLUMNS = ("moving", "fixed", "moving_label", "fixed_label", "moving_mask", "fixed_mask")
_SCANS_FOR_SYMMETRY = 8


def scan_keys(role: str) -> dict[str, str]:
    """Under which keys a pair keeps the image, label and mask of its ``"moving"`` or ``"fixed"`` scan."""
    return {"image": role, "label": f"{role}_label", "mask": f"{role}_mask"}


def _check_enough(count: int, has_atlas: bool) -> None:
    if count < 2 and not has_atlas:
        raise InputError(f"a split holds {count} scan, but a pair takes two; add scans, or give --atlas")


class PairDataset(Dataset):
    """All ordered pairs of cached scans, or each scan with an atlas. Pairs are computed from their index, never stored.

    An item has ``pair``, ``masks`` and, if any scan has labels, ``labels``; each is ``(2, *spatial)``, moving first.

    Args:
        scans: items with ``image``, ``mask`` and perhaps ``label``, all on one working grid.
        atlas: a sequence of one such item, which is then the fixed image of every pair.
        partners: keep one pair for each scan, with the scan of that index as the fixed one.
    """

    def __init__(self, scans: Any, atlas: Any = None, partners: Sequence[int] | None = None) -> None:
        self.scans, self.atlas = scans, atlas[0] if atlas else None
        self.partners = partners
        _check_enough(len(scans), self.atlas is not None)
        self.count = len(scans) * (1 if partners or self.atlas else len(scans) - 1)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        if index >= self.count:
            raise IndexError(index)
        offset, first = divmod(index, len(self.scans))
        second = self.partners[first] if self.partners else (first + offset + 1) % len(self.scans)
        moving, fixed = self.scans[first], self.atlas or self.scans[second]
        names = {"image": "pair", "label": "labels", "mask": "masks"}
        return {names[key]: torch.cat([moving[key], fixed[key]]) for key in moving}


def is_symmetric(scans: Any) -> bool:
    """Whether cached scans look alike when left and right are swapped, as whole brains do and one hippocampus does not.

    Only then is a mirrored pair worth a training step.
    """
    images = torch.stack([scans[index]["image"][0] for index in range(min(len(scans), _SCANS_FOR_SYMMETRY))])
    some, others = images[: (len(images) + 1) // 2].mean(0), images[len(images) // 2 :].mean(0)
    _, plain, mirrored = torch.stack([some, others, others.flip(0)]).flatten(1).corrcoef()[0]
    return bool(mirrored > 0.8 * plain)


def cohort_pairs(cohort: ScanCohort, split: str | None = None) -> list[Case]:
    """Each scan of a split as the moving image once: to the atlas, or to the next scan of another person."""
    cases = cohort.split(split)
    _check_enough(len(cases), cohort.atlas is not None)
    return [
        _pair(case, cohort.atlas or cases[index])
        for case, index in zip(cases, next_of_another_person(cases), strict=True)
    ]


def next_of_another_person(cases: Sequence[Case]) -> list[int]:
    """For each case, the index of the next one round the list with another ``subject``, or else simply the next."""
    count, people = len(cases), [case["subject"] for case in cases]
    return [
        next(
            (other % count for other in range(index, index + count) if people[other % count] != person),
            (index + 1) % count,
        )
        for index, person in enumerate(people)
    ]


def _pair(moving: Case, fixed: Case) -> Case:
    pair = {"id": f"{moving['id']}_to_{fixed['id']}"}
    for role, case in (("moving", moving), ("fixed", fixed)):
        pair |= {name: case[key] for key, name in scan_keys(role).items() if case.get(key)}
    return pair


def read_pairs(path: str | Path) -> list[Case]:
    """The rows of a pairs file."""
    problems: list[str] = []
    table = read_table(path, ("id", *PAIR_COLUMNS[:2]), PAIR_COLUMNS[2:])
    cases = table_to_cases(table, PAIR_COLUMNS[:2], PAIR_COLUMNS, problems)
    raise_problems(problems)
    return [{key: case[key] for key in ("id", *PAIR_COLUMNS) if key in case} for case in cases]


def select_pairs(
    pairs: str | None = None,
    single: Mapping[str, str | None] | None = None,
    split: str | None = None,
    **cohort: Any,
) -> Sequence[Case]:
    """The pairs that the options name: a pairs file, one ``single`` pair, or a split of a :class:`ScanCohort`."""
    files = {key: path for key, path in (single or {}).items() if path is not None}
    given = (
        [name for name in ("dataset_dir", "manifest", "atlas") if cohort.get(name)][:1]
        + [*files][:1]
        + ["pairs"] * bool(pairs)
    )
    if len(given) > 1:
        raise InputError(f"--{given[0]} and --{given[1]} both name the scans; give one of them")
    if pairs:
        return read_pairs(pairs)
    if not files:
        return cohort_pairs(ScanCohort(**cohort), split)
    raise_problems(
        [f"--{role} is missing; a pair needs --moving and --fixed" for role in PAIR_COLUMNS[:2] if role not in files]
        + [f"--{key} {path} does not exist" for key, path in files.items() if not Path(path).exists()]
    )
    return [{"id": f"{scan_name(files['moving'])}_to_{scan_name(files['fixed'])}", **files}]
