"""Fitting the orientation and the scaling of a SiT's input on its training cases."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from monai_surfreg.cohorts.manifests import Case, inspect_cases
from monai_surfreg.cohorts.surface_cohort import read_case
from monai_surfreg.cortex.channels import agree_on_channels, channel_order
from monai_surfreg.cortex.surface_space import SurfaceSpace
from monai_surfreg.errors import InputError
from monai_surfreg.geometry.sphere.alignment import fit_rotation, map_correlation
from monai_surfreg.geometry.sphere.barycentric import MIRROR, resample_sphere
from monai_surfreg.geometry.sphere.icosphere import icosphere, patch_table
from monai_surfreg.io.surfaces import HEMISPHERES

logger = logging.getLogger(__name__)

NORMALIZATIONS = ("vertex", "channel")
_CASES_FOR_ROTATION = 24  # hemispheres in a mean map on which a rotation is fitted
_CASES_FOR_STATISTICS = 400  # hemispheres from which the mean and the standard deviation are estimated
# A vertex's standard deviation is at least this share of its channel's, or one that barely varied would explode later.
_MIN_STD_SHARE = 0.25
# By how much a fitted rotation must raise the correlation of the sides: beside the mirror, and in place of it.
_MIN_GAIN_MIRRORED, _MIN_GAIN_UNMIRRORED = 0.01, 0.1
_MIN_SIDE_CORRELATION = 0.3  # below this, a fitted rotation is chance
# If every training map correlates above the first with their mean, a new one needs the second share of the lowest.
_MIN_TRAINING_CORRELATION, _REQUIRED_CORRELATION_SHARE = 0.5, 0.3


def _subsample(cases: Sequence[Case], count: int) -> list[Case]:
    chosen = np.random.default_rng(0).permutation(len(cases))[:count]
    return [sorted(cases, key=lambda case: case["id"])[index] for index in sorted(chosen)]


def _moments(maps: Iterable[Tensor]) -> Tensor:
    """At each vertex the count, the sum and the sum of squares of the values that are present."""
    total = torch.zeros((), dtype=torch.float64)
    for values in maps:
        total = total + torch.stack([~values.isnan(), filled := values.nan_to_num(0).double(), filled**2])
    return total


def _mean_map(space: SurfaceSpace, cases: Sequence[Case]) -> Tensor:
    count, total, _ = _moments(space.orient(case)[0] for case in _subsample(cases, _CASES_FOR_ROTATION))
    return (total / count).float()


def fit_surface_space(
    train: Sequence[Case],
    validation: Sequence[Case],
    patch_level: int = 2,
    normalization: str = "vertex",
    align: bool = False,
) -> SurfaceSpace:
    """Check every file that training will read, and fit the orientation and the scaling on the training cases.

    Args:
        train: the cases to fit on.
        validation: cases that are only checked.
        patch_level: the level of the icosphere whose faces are the patches.
        normalization: ``"channel"`` scales each channel as a whole, as the paper does. ``"vertex"`` scales each vertex
            of each hemisphere, so that the network sees only how a person differs from the group.
        align: rotate each case onto the training mean, for spheres that are not registered to a template.

    Returns:
        The fitted space.

    Raises:
        InputError: with the problems of all the cases, or for ``align`` with pre-cut arrays.
    """
    cases = [*train, *validation]
    names = inspect_cases(cases, lambda case: read_case(case).names)
    precut = "array" in cases[0]
    shape = read_case(cases[0]).values.shape[1:] if precut else patch_table(patch_level).shape
    space = SurfaceSpace(
        agree_on_channels(names[: len(train)]), None if precut else patch_level, list(shape), MIRROR.tolist()
    )
    found = {case["id"]: channels for case, channels in zip(cases, names, strict=True)}
    inspect_cases(cases, lambda case: channel_order(found[case["id"]], space.channels, case["id"]))
    sides = [[case for case in train if case["hemisphere"] == side] for side in HEMISPHERES]
    if precut and align:
        raise InputError("--align needs surface files; pre-cut arrays cannot be rotated")
    if align:
        first = replace(space, align=True, reference=space.orient(_subsample(sides[0] or train, 1)[0])[0])
        space = replace(first, reference=_mean_map(first, train))
    if all(sides) and not precut and not align:
        space = replace(space, right_to_left=_fit_right_to_left(*(_mean_map(space, side) for side in sides)).tolist())
    return _with_statistics(space, [side or list(train) for side in sides], normalization)


def _fit_right_to_left(left: Tensor, mirrored_right: Tensor) -> np.ndarray:
    """A mirror is enough on fs_LR, needs a rotation on fsaverage, and is wrong for files that come mirrored already."""
    sphere = icosphere()
    best, matrix = float(map_correlation(left, mirrored_right)), MIRROR
    for flip, min_gain in ((np.eye(3), _MIN_GAIN_MIRRORED), (MIRROR, _MIN_GAIN_UNMIRRORED)):
        rotation, correlation = fit_rotation(
            resample_sphere(mirrored_right, sphere, sphere, flip), sphere, left, sphere
        )
        if correlation > max(best + min_gain, _MIN_SIDE_CORRELATION):
            best, matrix = correlation, rotation @ flip @ MIRROR
    is_mirrored = bool(np.linalg.det(matrix) < 0)
    angle = np.degrees(Rotation.from_matrix(matrix @ MIRROR if is_mirrored else matrix).magnitude())
    logger.info(
        "Right hemispheres are %sturned by %.1f degrees; they then correlate %.2f with left ones.",
        "mirrored and " if is_mirrored else "",
        angle,
        best,
    )
    return matrix


def _with_statistics(space: SurfaceSpace, sides: Sequence[Sequence[Case]], normalization: str) -> SurfaceSpace:
    samples = [[space.orient(case)[0] for case in _subsample(side, _CASES_FOR_STATISTICS // 2)] for side in sides]
    moments = torch.stack([_moments(maps) for maps in samples], 1)
    vertex_axes = tuple(range(2, moments.ndim - 1))
    if not space.is_precut:
        reference = (moments[1].sum(0) / moments[0].sum(0)).float()
        lowest = min(float(map_correlation(values, reference)) for maps in samples for values in maps)
        required = round(_REQUIRED_CORRELATION_SHARE * lowest, 2) if lowest > _MIN_TRAINING_CORRELATION else -1.0
        space = replace(
            space,
            reference=space.reference if space.align else reference,
            least_correlation=required,
        )
    if normalization == "channel":
        moments = moments.sum((1, *(axis + 1 for axis in vertex_axes)), keepdim=True).expand(
            -1, 2, *[-1] * (moments.ndim - 2)
        )
    count, total, squares = moments
    mean = total / count
    variance = (squares / count - mean**2).clamp(min=0)
    std = torch.maximum(variance, _MIN_STD_SHARE**2 * variance.nanmean(vertex_axes, keepdim=True)).sqrt()
    return replace(space, mean=mean.float(), std=torch.where(std > 1e-6 * mean.abs(), std, 1).float())
