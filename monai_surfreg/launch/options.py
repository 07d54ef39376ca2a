"""Every option of the bundles: what it means, and how its value is read.

MONAI hands over whatever Fire made of the command line, so ``false`` is a true string and ``4,5`` a tuple.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from monai_surfreg.data.coordinates import COORDINATES
from monai_surfreg.data.phenotypes import TASKS
from monai_surfreg.devices import PRECISIONS, select_device
from monai_surfreg.engines.optimizers import OPTIMIZERS
from monai_surfreg.inferers.stages import parse_stages
from monai_surfreg.inferers.surface_space_fitting import NORMALIZATIONS
from monai_surfreg.losses.similarity import SIMILARITIES
from monai_surfreg.networks.architectures import REGISTRATION_ARCHITECTURES
from monai_surfreg.networks.sit import HEADS_BY_SIZE


class Option(NamedTuple):
    """``parse`` gives the value that components receive, or raises a ``ValueError`` that says what is expected."""

    parse: Callable[[Any], Any]
    meaning: str


def path(value: Any) -> str:
    """A file or folder."""
    if not isinstance(value, str | Path) or not str(value):
        raise ValueError("expected a path")
    return str(Path(value).expanduser())


def flag(value: Any) -> bool:
    """True or false, as people write them."""
    words = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
    if str(value).lower() not in words:
        raise ValueError("expected true or false")
    return words[str(value).lower()]


def one_of(names: Iterable[str]) -> Callable[[Any], str]:
    """One of some names, in any case."""

    def parse(value: Any) -> str:
        if str(value).lower() not in names:
            raise ValueError(f"expected one of {', '.join(names)}")
        return str(value).lower()

    return parse


def number(
    least: float = 0, most: float = math.inf, whole: bool = False, above: bool = False
) -> Callable[[Any], float]:
    """A finite number from ``least`` (or ``above`` it) to ``most``."""
    expected = f"expected a {'whole ' * whole}number {'above' if above else 'from'} {least}" + f" up to {most}" * (
        most < math.inf
    )

    def parse(value: Any) -> float:
        try:
            result = float(str(value))
        except ValueError:
            raise ValueError(expected) from None
        if (
            not (math.isfinite(result) and least <= result <= most)
            or (above and result == least)
            or (whole and result % 1)
        ):
            raise ValueError(expected)
        return int(result) if whole else result

    return parse


def numbers(parse_one: Callable[[Any], float], counts: tuple[int, ...]) -> Callable[[Any], list[float]]:
    """Some numbers, written ``96,112,96`` or ``96x112x96``."""

    def parse(value: Any) -> list[float]:
        items = value if isinstance(value, list | tuple) else re.split(r"[,x\s]+", str(value).strip())
        if len(items) not in counts:
            raise ValueError(f"expected {' or '.join(map(str, counts))} numbers with commas between them")
        return [parse_one(item) for item in items]

    return parse


positive, count = number(above=True), number(1, whole=True)

OPTIONS = {
    "dataset_dir": Option(
        path, "Folder of the data, with subjects.csv if it has one. Left out: a generated demo cohort"
    ),
    "manifest": Option(path, "A manifest kept elsewhere"),
    "output_dir": Option(path, "Folder for the results. Left out: a new numbered folder under runs/"),
    "resume": Option(flag, "Go on with the run in --output_dir"),
    "checkpoint": Option(path, "The model file"),
    "split": Option(
        one_of(("train", "validation", "test", "all")),
        "train, validation, test or all. In evaluation, left out: test if there is one",
    ),
    "device": Option(lambda name: str(select_device(name)), "cpu, cuda or cuda:N. Left out: CUDA where there is one"),
    "precision": Option(
        one_of(PRECISIONS), "bfloat16 or float32. Left out: bfloat16 where the hardware does it natively"
    ),
    "compile": Option(flag, "Train through torch.compile, which takes minutes to start and needs a compiler"),
    "seed": Option(number(0, 2**32 - 1, whole=True), "Seed of the weights, the order of the data and the augmentation"),
    "max_minutes": Option(positive, "Train for this long. The schedule spans it, so the run is not exactly repeatable"),
    "batch_size": Option(count, "Cases in a training step, for each process"),
    "optimizer": Option(one_of(OPTIMIZERS), "adam, adamw, muon or sgd"),
    "learning_rate": Option(positive, "The peak learning rate. For registration, left out: by architecture"),
    "warmup": Option(number(), "Length of the linear warm-up: below 1 a share of the run, else iterations or epochs"),
    "decay": Option(flag, "Lower the learning rate to zero along a cosine"),
    "max_grad_norm": Option(number(), "Clip the gradient to this norm; 0 for no clipping"),
    "augment": Option(flag, "Augment the training data"),
    "architecture": Option(one_of(REGISTRATION_ARCHITECTURES), ", ".join(REGISTRATION_ARCHITECTURES)),
    "diffeomorphic": Option(
        flag, "Predict a velocity and integrate it. In evaluation and inference: only for the authors' files"
    ),
    "iterations": Option(count, "Training steps. Left out, and without --max_minutes: 20,000"),
    "spatial_size": Option(
        numbers(number(4, 1024, whole=True), (2, 3)),
        "Voxels of the working grid along R, A, S. Left out: from the data",
    ),
    "spacing": Option(
        numbers(positive, (1, 2, 3)), "Millimetres between voxels of the working grid. Left out: from the data"
    ),
    "similarity": Option(one_of(SIMILARITIES), ", ".join(SIMILARITIES)),
    "smoothness": Option(number(), "Weight of the penalty on the field's gradient"),
    "folding": Option(number(), "Weight of the penalty on folds"),
    "label_weight": Option(number(), "Weight of Dice on the label maps. With 0, labels only validate"),
    "atlas": Option(path, "Register every scan to this one, not to each other"),
    "atlas_label": Option(path, "The atlas's label map"),
    "stages": Option(parse_stages, "Some of affine,network,refine. Left out: what the model file records"),
    "sphere": Option(path, "The sphere of manifest rows that name none"),
    "task": Option(one_of(TASKS), "regression or classification"),
    "size": Option(one_of(HEADS_BY_SIZE), "tiny, small or base"),
    "patch_level": Option(number(1, 5, whole=True), "1 to 5: 80, 320, 1280, 5120 or 20480 patches"),
    "normalization": Option(
        one_of(NORMALIZATIONS), "z-scores of the training group for each vertex, or for each channel"
    ),
    "align": Option(flag, "Rotate each case onto the training mean, for spheres that are not registered"),
    "epochs": Option(
        count, "Passes over the training set. Left out, and without --max_minutes: 100, or more for a small set"
    ),
    "weight_decay": Option(
        number(), "Decay of the weight matrices. For registration, left out: 0.1 with --label_weight, else 0"
    ),
    "patch_dropout": Option(number(0, 0.95), "Share of the patches that each training step leaves out"),
    "mask_ratio": Option(number(0, 0.95, above=True), "Share of the patches to corrupt and reconstruct"),
    "pretrained": Option(path, "imagenet, a file of DeiT weights, or a model file from this bundle"),
    "freeze_encoder": Option(flag, "Train only the head"),
    "attention": Option(flag, "Also write attention maps"),
    "warp": Option(path, "A displacement field, ours or ANTs'"),
    "affine": Option(path, "ANTs' .mat file that goes with it"),
    "invert_affine": Option(flag, "Invert the .mat file, as ANTs' inverse field needs"),
    "reference": Option(path, "An image whose grid the results get. Left out: the field's grid"),
    "image": Option(path, "An image to warp"),
    "label": Option(path, "A label map to warp"),
    "points": Option(path, "A CSV file with x, y and z in millimetres"),
    "coordinates": Option(one_of(COORDINATES), "ras, or lps as in ANTs, for the points"),
    "mesh": Option(path, "A GIFTI or FreeSurfer surface"),
    "pairs": Option(path, "A CSV file of pairs"),
    "moving": Option(path, "The scan to move"),
    "fixed": Option(path, "The scan to move it onto"),
    "moving_label": Option(path, "Label map of the moving scan"),
    "fixed_label": Option(path, "Label map of the fixed scan"),
    "moving_mask": Option(path, "Positive where the moving scan is to be matched"),
    "fixed_mask": Option(path, "Positive where the fixed scan is to be matched"),
}


def describe_options(config: Mapping[str, Any]) -> str:
    """A line for each option of a config, with its meaning and its default."""
    lines = []
    for name, default in config.items():
        if name in OPTIONS:
            is_shown = default is not None and not str(default).startswith("$")
            lines.append(f"--{name:<16}{OPTIONS[name].meaning}" + f" (default: {json.dumps(default)})" * is_shown)
    return "\n".join(lines)
