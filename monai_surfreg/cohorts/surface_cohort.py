"""The hemispheres that a SiT is trained on or applied to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from monai_surfreg.cohorts.demo_surfaces import write_demo_surfaces
from monai_surfreg.cohorts.manifests import (
    MANIFEST_NAME,
    SPLITS,
    Case,
    check_unused_columns,
    find_manifest,
    select_split,
    table_to_cases,
    write_demo,
)
from monai_surfreg.errors import InputError, raise_problems, reading
from monai_surfreg.io.surfaces import HEMISPHERES, SurfaceMaps, parse_hemisphere, read_surface
from monai_surfreg.io.tables import Table, read_table

_DEMO_EPOCHS, _REAL_EPOCHS = 60, 100  # the default length of training on the demo, and on other data
_MIN_CASES_SEEN = 32_000  # a small cohort gets more epochs, until training has seen this many cases
_OPTIONAL_COLUMNS = ("subject", "image", "sphere", "mask", "surface", "target", "group", "split")


class SurfaceCohort:
    """A case for each hemisphere, with its files, and its ``targets`` and ``confounds`` by column name.

    Args:
        dataset_dir: a folder with ``subjects.csv``, or with the SiT authors' pre-cut ``.npy`` arrays.
        manifest: a manifest kept elsewhere.
        sphere: the sphere of rows that name none.
        demo_dir: where the demo cohort is written when neither a folder nor a manifest is given.
        task: ``"regression"`` or ``"classification"``; None ignores targets.

    Raises:
        InputError: with every problem of the manifest or the folder. The surface files are not opened.
    """

    def __init__(
        self,
        dataset_dir: str | None = None,
        manifest: str | None = None,
        sphere: str | None = None,
        demo_dir: str | Path | None = None,
        task: str | None = None,
    ) -> None:
        self.is_demo = dataset_dir is None and manifest is None
        if self.is_demo:
            manifest = write_demo(write_demo_surfaces, demo_dir)
        path = find_manifest(dataset_dir, manifest)
        self.cases = _read_manifest(path, sphere, task) if path else _list_arrays(Path(str(dataset_dir)), task)

    def split(self, name: str | None) -> list[Case]:
        """The cases of one split; see :func:`select_split`."""
        return select_split(self.cases, name)

    @property
    def default_epochs(self) -> int:
        """How long to train when the user does not say. A small cohort needs more epochs to take enough steps."""
        return _DEMO_EPOCHS if self.is_demo else max(_REAL_EPOCHS, _MIN_CASES_SEEN // len(self.split("train")))


def _family(table: Table, stem: str) -> list[str]:
    """The filled columns called ``stem`` or ``stem_<name>``."""
    columns = [name for name in table.columns if name == stem or name.startswith(f"{stem}_")]
    return [name for name in columns if any(name in row for row in table.rows.values())]


def _read_manifest(path: Path, sphere: str | None, task: str | None) -> list[Case]:
    table = read_table(path, ("id", "hemisphere"), _OPTIONAL_COLUMNS)
    images, targets, confounds = (_family(table, stem) for stem in ("image", "target", "confound"))
    if not images or ("image" in images and len(images) > 1):
        raise InputError(f"{path} needs either an image column, or one image_<channel> column for each file")
    if sphere is None and "sphere" not in table.columns:
        raise InputError(
            f"{path} names no sphere, and a vertex count does not identify one; add a sphere column, or give --sphere"
        )
    filled = ["subject", "hemisphere", *images]
    if sphere is None:
        filled.append("sphere")
    if "subject" not in table.columns:  # the two hemispheres of one person could land in different splits
        raise InputError(f"{path} needs a subject column, so that each person stays in one split")
    problems: list[str] = []
    files = [*images, "sphere", "mask", "surface"]
    check_unused_columns(table, [*files, *targets, *confounds])
    cases = table_to_cases(table, filled, files, problems, ["group"])
    targets = targets if task else []
    values: dict[str, Mapping[int, Any]] = {name: table.numbers(name, problems) for name in confounds}
    for name in targets:
        if task == "regression":
            values[name] = table.numbers(name, problems)
        else:
            values[name] = {number: row[name] for number, row in table.rows.items() if name in row}
    for number, case in zip(table.rows, cases, strict=True):
        try:
            case["hemisphere"] = parse_hemisphere(case.get("hemisphere", "left"))
        except InputError as error:
            problems.append(f"{case['where']}: {error}")
        case.setdefault("sphere", sphere)
        if images != ["image"]:
            case["image"] = {name.removeprefix("image_"): case.get(name) for name in images}
        for key, names in (("targets", targets), ("confounds", confounds)):
            case[key] = {name: values[name].get(number) for name in names}
    # Whether a target may be empty depends on the split that is used, so alone it stops nothing here.
    empty = [
        f"{case['where']}: {name} is empty"
        for row, case in zip(table.rows.values(), cases, strict=True)
        for name in targets
        if name not in row and case["split"] != "test"
    ]
    if problems:
        raise_problems(problems + empty)
    return cases


def _list_arrays(folder: Path, task: str | None) -> list[Case]:
    """The authors' ``<split>_data.npy``: all left hemispheres, then all right ones in the same order."""
    cases = []
    for split in SPLITS:
        data, labels = (folder.absolute() / f"{split}_{part}.npy" for part in ("data", "labels"))
        if not data.exists():
            continue
        with reading(data, "array of patches"):
            shape = np.load(data, mmap_mode="r").shape
        if len(shape) != 4 or shape[0] % 2:
            raise InputError(
                f"{data} has shape {shape}, but pre-cut patches have (2 x people, channels, patches, vertices)"
            )
        people, targets = shape[0] // 2, _read_label_array(labels, shape[0], task) if task and labels.exists() else None
        for index in range(shape[0]):
            subject, hemisphere = f"{split}-{index % people:04d}", HEMISPHERES[index // people]
            case = {"id": f"{subject}_{hemisphere}", "subject": subject, "hemisphere": hemisphere, "split": split}
            cases.append(
                case
                | {"array": str(data), "index": index, "targets": targets[index] if targets else {}, "confounds": {}}
            )
    if not cases:
        raise InputError(f"{folder} holds neither {MANIFEST_NAME} nor pre-cut arrays such as train_data.npy")
    return cases


def _read_label_array(path: Path, count: int, task: str) -> list[dict[str, Any]]:
    with reading(path, "array of targets"):
        labels = np.load(path).astype(float)
        labels = labels.reshape(len(labels), -1)
    if len(labels) not in (count, count // 2) or not np.isfinite(labels).all():
        raise InputError(f"{path} has {len(labels)} rows for {count} hemispheres, or holds NaN")
    names = ["target"] if labels.shape[1] == 1 else [f"target_{column}" for column in range(labels.shape[1])]
    rows: Sequence = np.tile(labels, (count // len(labels), 1)).tolist()
    return [
        {name: value if task == "regression" else f"{value:g}" for name, value in zip(names, row, strict=True)}
        for row in rows
    ]


def read_case(case: Case) -> SurfaceMaps:
    """Read a case's maps.

    Args:
        case: of a :class:`SurfaceCohort`.

    Returns:
        float32 values: ``(C, V)`` on its own sphere, or pre-cut ``(C, patches, vertices per patch)``.

    Raises:
        InputError: if a file cannot be read, holds labels, or has a channel without any value.
    """
    if "array" in case:
        values = torch.from_numpy(np.load(case["array"], mmap_mode="r")[case["index"]].astype(np.float32))
        maps = SurfaceMaps(values.nan_to_num(torch.nan, torch.nan, torch.nan), [""] * len(values), case["array"])
    else:
        maps = read_surface(case["image"], case["sphere"], case["hemisphere"], case.get("mask"))
    if not maps.values.is_floating_point():
        raise InputError(f"{maps.path} holds labels; SiT takes maps such as thickness or curvature")
    if np.isnan(maps.values.numpy()).reshape(len(maps.values), -1).all(1).any():
        raise InputError(f"{maps.path} has a channel with no value on the cortex; check it and its mask")
    return maps
