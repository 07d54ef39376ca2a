"""The sphere, orientation and scaling in which a SiT sees every hemisphere."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from scipy.spatial.transform import Rotation
from torch import Tensor

from monai_surfreg.data.channels import agree_on_channels, channel_order
from monai_surfreg.data.manifests import Case, inspect_cases
from monai_surfreg.data.meshes import get_sphere
from monai_surfreg.data.surface_cohort import read_case
from monai_surfreg.data.surfaces import HEMISPHERES, channel_names
from monai_surfreg.errors import InputError
from monai_surfreg.geometry.barycentric import MIRROR, resample_sphere
from monai_surfreg.geometry.icosphere import icosphere, patch_table
from monai_surfreg.geometry.patches import extract_patches
from monai_surfreg.geometry.sphere_alignment import fit_rotation, map_correlation

logger = logging.getLogger(__name__)

NORMALIZATIONS = ("vertex", "channel")
_CASES_FOR_ROTATION, _CASES_FOR_STATISTICS = 24, 400
_LEAST_SPREAD = 0.25  # of a channel's typical one: a vertex that barely varies in training must not explode later
_LARGEST_Z = 10.0


@dataclass(frozen=True)
class SurfaceSpace:
    """A SiT's preprocessing, which its file carries.

    Attributes:
        channels: their names, or empty strings if they are matched by position.
        patch_level: of the patches cut from ico6. None for arrays that come pre-cut.
        patch_shape: patches, and vertices in each.
        right_to_left: the 3x3 reflection or rotation that lays a right hemisphere's sphere on a left one's.
        mean: ``(hemispheres, C, ...)``, for each vertex or for each channel.
        std: in the same layout.
        reference: the mean left-oriented map on ico6.
        align: whether each case is rotated to match ``reference``.
        least_correlation: a case that correlates less with ``reference`` is refused.
    """

    channels: list[str]
    patch_level: int | None
    patch_shape: list[int]
    right_to_left: list[list[float]]
    mean: Tensor | None = None
    std: Tensor | None = None
    reference: Tensor | None = None
    align: bool = False
    least_correlation: float = -1.0

    @property
    def is_precut(self) -> bool:
        """Whether the model takes the authors' arrays, whose vertices we cannot place on a sphere."""
        return self.patch_level is None

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that rebuild this space."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def read(self, case: Case) -> Tensor:
        """A case's values on its own mesh, with the channels in the model's order."""
        if self.is_precut != ("array" in case):
            kinds = ("surface files", "pre-cut arrays")
            raise InputError(
                f"the model takes {kinds[self.is_precut]}, "
                f"whose vertex order differs from that of {kinds[not self.is_precut]}"
            )
        surface: MetaTensor = read_case(case)
        if self.is_precut and list(surface.shape[1:]) != self.patch_shape:
            raise InputError(f"{case['array']} has patches of shape {list(surface.shape[1:])}, not {self.patch_shape}")
        return surface.as_tensor()[
            channel_order(channel_names(surface), self.channels, surface.meta["filename_or_obj"])
        ]

    def orient(self, case: Case) -> tuple[Tensor, np.ndarray]:
        """A case on ico6 as a left hemisphere, in one resampling, and the matrix that turned its sphere."""
        values = self.read(case)
        matrix = np.array(self.right_to_left) if case["hemisphere"] == "right" else np.eye(3)
        if self.is_precut:
            return values, matrix
        sphere = get_sphere(case["sphere"])
        try:
            if self.align and self.reference is not None:
                turned = resample_sphere(values, sphere, icosphere(5), matrix)
                matrix = fit_rotation(turned, icosphere(5), self.reference, icosphere())[0] @ matrix
            return resample_sphere(values, sphere, icosphere(), matrix), matrix
        except ValueError as error:
            raise InputError(f"{case['sphere']}: {error}") from error

    def check_resemblance(self, values: Tensor) -> None:
        """Refuse an oriented map that is plainly not in the training data's space."""
        if (
            self.reference is not None
            and (found := float(map_correlation(values, self.reference))) < self.least_correlation
        ):
            raise InputError(
                f"the maps correlate only {found:.2f} with the training mean; check the hemisphere, the channels, "
                "and that the sphere is registered to the template that training used"
            )

    def normalise(self, values: Tensor, hemisphere: str) -> Tensor:
        """Oriented values as z-scores of the training group. Absent vertices get 0, the group's mean."""
        assert self.mean is not None
        assert self.std is not None
        side = HEMISPHERES.index(hemisphere)
        return ((values - self.mean[side]) / self.std[side]).nan_to_num_(0).clamp_(-_LARGEST_Z, _LARGEST_Z)

    def to_patches(self, values: Tensor) -> Tensor:
        """Normalised values, or a batch of them, as the network takes them."""
        return values if self.patch_level is None else extract_patches(values, self.patch_level)


def _spread_over(cases: Sequence[Case], count: int) -> list[Case]:
    chosen = np.random.default_rng(0).permutation(len(cases))[:count]
    return [sorted(cases, key=lambda case: case["id"])[index] for index in sorted(chosen)]


def _moments(maps: Iterable[Tensor]) -> Tensor:
    """At each vertex the count, the sum and the sum of squares of the values that are present."""
    total = torch.zeros((), dtype=torch.float64)
    for values in maps:
        total = total + torch.stack([~values.isnan(), filled := values.nan_to_num(0).double(), filled**2])
    return total


def _mean_map(space: SurfaceSpace, cases: Sequence[Case]) -> Tensor:
    count, total, _ = _moments(space.orient(case)[0] for case in _spread_over(cases, _CASES_FOR_ROTATION))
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
        normalization: ``"channel"`` scales each channel as a whole, as the paper does. ``"vertex"`` scales each
            vertex of each hemisphere, so that the network sees only how a person differs from the group.
        align: rotate each case onto the training mean, for spheres that are not registered to a template.
    """
    cases = [*train, *validation]
    names = inspect_cases(cases, lambda case: channel_names(read_case(case)))
    precut = "array" in cases[0]
    shape = read_case(cases[0]).shape[1:] if precut else patch_table(patch_level).shape
    space = SurfaceSpace(
        agree_on_channels(names[: len(train)]), None if precut else patch_level, list(shape), MIRROR.tolist()
    )
    found = {case["id"]: channels for case, channels in zip(cases, names, strict=True)}
    inspect_cases(cases, lambda case: channel_order(found[case["id"]], space.channels, case["id"]))
    sides = [[case for case in train if case["hemisphere"] == side] for side in HEMISPHERES]
    if precut and align:
        raise InputError("--align needs surface files; pre-cut arrays cannot be rotated")
    if align:
        first = replace(space, align=True, reference=space.orient(_spread_over(sides[0] or train, 1)[0])[0])
        space = replace(first, reference=_mean_map(first, train))
    if all(sides) and not precut and not align:
        space = replace(space, right_to_left=_fit_right_to_left(*(_mean_map(space, side) for side in sides)).tolist())
    return _with_statistics(space, [side or list(train) for side in sides], normalization)


def _fit_right_to_left(left: Tensor, mirrored_right: Tensor) -> np.ndarray:
    """A mirror is enough on fs_LR, needs a rotation on fsaverage, and is wrong for files that come mirrored already."""
    sphere = icosphere()
    best, matrix = float(map_correlation(left, mirrored_right)), MIRROR
    for flip, least_gain in ((np.eye(3), 0.01), (MIRROR, 0.1)):
        rotation, correlation = fit_rotation(
            resample_sphere(mirrored_right, sphere, sphere, flip), sphere, left, sphere
        )
        if correlation > max(best + least_gain, 0.3):
            best, matrix = correlation, rotation @ flip @ MIRROR
    is_mirrored = bool(np.linalg.det(matrix) < 0)
    angle = np.degrees(Rotation.from_matrix(matrix @ MIRROR if is_mirrored else matrix).magnitude())
    logger.info(
        "Right hemispheres are %sturned by %.1f degrees; they then correlate %.2f with left ones.",
        "mirrored and " * is_mirrored,
        angle,
        best,
    )
    return matrix


def _with_statistics(space: SurfaceSpace, sides: Sequence[Sequence[Case]], normalization: str) -> SurfaceSpace:
    samples = [[space.orient(case)[0] for case in _spread_over(side, _CASES_FOR_STATISTICS // 2)] for side in sides]
    moments = torch.stack([_moments(maps) for maps in samples], 1)
    vertex_axes = tuple(range(2, moments.ndim - 1))
    if not space.is_precut:
        reference = (moments[1].sum(0) / moments[0].sum(0)).float()
        typical = min(float(map_correlation(values, reference)) for maps in samples for values in maps)
        space = replace(
            space,
            reference=space.reference if space.align else reference,
            least_correlation=round(0.3 * typical, 2) if typical > 0.5 else -1.0,
        )
    if normalization == "channel":
        moments = moments.sum((1, *(axis + 1 for axis in vertex_axes)), keepdim=True).expand(
            -1, 2, *[-1] * (moments.ndim - 2)
        )
    count, total, squares = moments
    mean = total / count
    variance = (squares / count - mean**2).clamp(min=0)
    std = torch.maximum(variance, _LEAST_SPREAD**2 * variance.nanmean(vertex_axes, keepdim=True)).sqrt()
    return replace(space, mean=mean.float(), std=torch.where(std > 1e-6 * mean.abs(), std, 1).float())
