"""Every option of the bundles and of the ``surfreg`` command. Defaults are in the configs."""

from __future__ import annotations

import difflib
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from monai_surfreg.errors import raise_problems
from monai_surfreg.jobs.values import device, flag, key_of, number, numbers, one_of, path
from monai_surfreg.registration.stages import parse_stages


class Option(NamedTuple):
    """What is known about an option.

    Attributes:
        parse: gives the value that components receive, or raises a ``ValueError`` that says what is expected.
        meaning: its line in ``--help``.
    """

    parse: Callable[[Any], Any]
    meaning: str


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
    "device": Option(device, "cpu, cuda or cuda:N. Left out: CUDA where there is one"),
    "precision": Option(
        key_of("devices:PRECISIONS"), "bfloat16 or float32. Left out: bfloat16 where the hardware does it natively"
    ),
    "compile": Option(flag, "Train through torch.compile, which takes minutes to start and needs a compiler"),
    "seed": Option(number(0, 2**32 - 1, whole=True), "Seed of the weights, the order of the data and the augmentation"),
    "max_minutes": Option(positive, "Train for this long. The schedule spans it, so the run is not exactly repeatable"),
    "batch_size": Option(count, "Cases in a training step, for each process"),
    "optimizer": Option(key_of("engines.optimizers:OPTIMIZERS"), "adam, adamw, muon or sgd"),
    "learning_rate": Option(positive, "The peak learning rate. For registration, left out: by architecture"),
    "warmup": Option(number(), "Length of the linear warm-up: below 1 a share of the run, else iterations or epochs"),
    "decay": Option(flag, "Lower the learning rate to zero along a cosine"),
    "max_grad_norm": Option(number(), "Clip the gradient to this norm; 0 for no clipping"),
    "augment": Option(flag, "Augment the training data"),
    "architecture": Option(
        key_of("networks.architectures:REGISTRATION_ARCHITECTURES"), "symtrans, pyramid or voxelmorph"
    ),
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
    "similarity": Option(
        key_of("losses.similarity:SIMILARITIES"), "lncc, mse, mi or mind. In refinement, left out: chosen for each pair"
    ),
    "smoothness": Option(number(), "Weight of the penalty on the field's gradient: more is stiffer, less is looser"),
    "folding": Option(number(), "Weight of the penalty on folds"),
    "label_weight": Option(number(), "Weight of Dice on the label maps. With 0, labels only validate"),
    "atlas": Option(path, "Register every scan to this one, not to each other"),
    "atlas_label": Option(path, "The atlas's label map"),
    "stages": Option(parse_stages, "Some of rigid,affine,network,refine. Left out: the model's, or affine,refine"),
    "initial": Option(path, "A matrix or a field to start from, instead of a search"),
    "fill": Option(
        number(-math.inf), "The value outside the moving image. Left out: its background, such as air in a CT"
    ),
    "sphere": Option(path, "The sphere of manifest rows that name none"),
    "task": Option(key_of("cohorts.phenotypes:TASKS"), "regression or classification"),
    "size": Option(key_of("networks.sit:HEADS_BY_SIZE"), "tiny, small or base"),
    "patch_level": Option(number(1, 5, whole=True), "1 to 5: 80, 320, 1280, 5120 or 20480 patches"),
    "normalization": Option(
        key_of("cortex.surface_space_fitting:NORMALIZATIONS"),
        "z-scores of the training group for each vertex, or for each channel",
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
    "warp": Option(path, "A displacement field, ours or ANTs', or ANTs' Composite.h5"),
    "affine": Option(path, "A linear transform on its own, or ANTs' .mat file that goes with --warp"),
    "invert_affine": Option(flag, "Invert the .mat file, as ANTs' inverse field needs"),
    "reference": Option(path, "An image whose grid the results get. Left out: the field's grid"),
    "image": Option(path, "An image to warp"),
    "label": Option(path, "A label map to warp"),
    "points": Option(path, "A CSV file with x, y and z in millimetres"),
    "coordinates": Option(key_of("io.points:COORDINATES"), "ras, or lps as in ANTs, for the points"),
    "mesh": Option(path, "A GIFTI or FreeSurfer surface"),
    "pairs": Option(path, "A CSV file of pairs"),
    "moving": Option(path, "The scan to move"),
    "fixed": Option(path, "The scan to move it onto"),
    "moving_label": Option(path, "Label map of the moving scan"),
    "fixed_label": Option(path, "Label map of the fixed scan"),
    "moving_points": Option(path, "A CSV file of landmarks in the moving scan, which only score"),
    "fixed_points": Option(path, "The same landmarks in the fixed scan"),
    "moving_mask": Option(path, "Positive where the moving scan is to be matched"),
    "fixed_mask": Option(path, "Positive where the fixed scan is to be matched"),
}


def parse_options(config: Mapping[str, Any]) -> dict[str, Any]:
    """Check and convert the options in a config.

    Args:
        config: values by name. Those that are no options are left out of the result.

    Returns:
        The values that components receive. None, and what MONAI has yet to resolve, stay as they are.

    Raises:
        InputError: with every bad value.
    """
    options, problems = {}, []
    for name, value in config.items():
        if name not in OPTIONS:
            continue
        is_monai_syntax = isinstance(value, dict) or str(value).startswith(("$", "@", "%"))
        try:
            options[name] = value if value is None or is_monai_syntax else OPTIONS[name].parse(value)
        except ValueError as error:
            problems.append(f"--{name} {value}: {error}")
    raise_problems(problems)
    return options


def refuse_unknown(names: Iterable[str], config: Mapping[str, Any]) -> None:
    """Raise an :class:`InputError` for any ``names``, each with the option of ``config`` that it most resembles."""
    known, problems = [name for name in config if name in OPTIONS], []
    for name in names:
        hint = "".join(f"did you mean --{near}? " for near in difflib.get_close_matches(name, known, n=1))
        problems.append(f"--{name} is not an option here; {hint}--help lists them")
    raise_problems(problems)


def option_name(word: str) -> str:
    """``--output-dir=x`` as ``output_dir``."""
    return word.partition("=")[0].removeprefix("--").replace("-", "_")


def refuse_repeated(words: Sequence[str]) -> None:
    """Raise an :class:`InputError` if a command line gives an option twice: its first value would be dropped."""
    names = [option_name(word) for word in words if word.startswith("--")]
    raise_problems([f"--{name} is given more than once; give it one value" for name in names if names.count(name) > 1])


def describe_option(name: str, default: Any) -> str:
    """An option's meaning, and its default if that is a plain value."""
    if default is None or str(default).startswith("$"):
        return OPTIONS[name].meaning
    return f"{OPTIONS[name].meaning} (default: {json.dumps(default)})"


def describe_options(config: Mapping[str, Any]) -> str:
    """A line for each option of a config."""
    return "\n".join(f"--{name:<16}{describe_option(name, value)}" for name, value in config.items() if name in OPTIONS)
