"""The affine stage."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from monai_surfreg.errors import InputError
from monai_surfreg.geometry.volume.grids import (
    affine_matrix,
    covering_grid,
    field_of_view,
    squeeze_flat,
    transform_points,
)
from monai_surfreg.geometry.volume.mapping import WorldMapping, centring_affine
from monai_surfreg.geometry.volume.sampling import matrix_to_positions, sample_image
from monai_surfreg.losses.image_loss import ImageLoss
from monai_surfreg.losses.information import JointHistogramLoss
from monai_surfreg.losses.similarity import similarity_loss
from monai_surfreg.registration.scan import Scan

# Each level: voxels along the mean side of the anatomy, starts that are kept, Adam steps, and the first step's size.
_LEVELS = ((12, 4, 25, 0.04), (22, 1, 25, 0.02), (40, 1, 20, 0.006))
_START_ANGLES_DEG = (0, -25, 25)
_STRETCH_PENALTY = 0.2
_THIN_SLAB = 0.3  # thickness over width
_LEAST_OVERLAP = 0.9  # of a tilted slab, over that of one that stays in its plane
_LEAST_INFORMATION, _MOST_DISTORTION = 0.02, 3.0


class _Level:
    """Both scans at one isotropic spacing, each along its own axes."""

    def __init__(self, moving: Scan, fixed: Scan, spacing: float, similarity: ImageLoss) -> None:
        self.moving, self.fixed = (scan.on(covering_grid(scan.box, spacing, margin=1)) for scan in (moving, fixed))
        self.images = [squeeze_flat(values) for values in (self.moving.image, self.moving.valid, self.fixed.valid)]
        self.compare = similarity.against(squeeze_flat(self.fixed.image))
        self.scan_grid = moving.grid
        self.dims = 2 if fixed.grid.is_flat else 3

    def loss(self, matrices: Tensor, ranking: bool = False) -> Tensor:
        """The dissimilarity under each ``(K, N, N + 1)`` matrix from fixed to moving voxels, summed."""
        moving, moving_mask, fixed_mask = (values.expand(len(matrices), *values.shape[1:]) for values in self.images)
        positions = matrix_to_positions(matrices, fixed_mask.shape[2:])
        warped, overlap = sample_image(moving, positions), sample_image(moving_mask, positions.detach(), "nearest")
        if ranking:  # a start must not win by matching a sliver
            return self.compare(warped * overlap, fixed_mask)
        return self.compare(warped, overlap & fixed_mask) * len(matrices)

    def overlap(self, affine: np.ndarray) -> int:
        """How many fixed voxels the map sends into the moving field of view."""
        return int(
            (
                field_of_view(self.scan_grid, self.fixed.grid.moved(affine), self.fixed.valid.device) & self.fixed.valid
            ).sum()
        )

    def to_voxels(self, affines: np.ndarray) -> Tensor:
        """World maps as matrices between this level's grids."""
        matrices = np.linalg.inv(self.moving.grid.affine) @ affines @ self.fixed.grid.affine
        return torch.tensor(matrices[:, : self.dims][..., [*range(self.dims), 3]]).to(self.fixed.image)

    def to_world(self, matrices: Tensor) -> np.ndarray:
        """Undo :meth:`to_voxels`."""
        full = np.tile(np.eye(4), (len(matrices), 1, 1))
        full[:, : self.dims, [*range(self.dims), 3]] = matrices.detach().cpu().numpy()
        return self.moving.grid.affine @ full @ np.linalg.inv(self.fixed.grid.affine)

    def best(self, affines: np.ndarray, count: int) -> np.ndarray:
        """The ``count`` maps under which the scans match best."""
        if len(affines) <= count:
            return affines
        losses = torch.stack([self.loss(matrix[None], ranking=True) for matrix in self.to_voxels(affines)])
        return affines[losses.argsort(stable=True)[:count].cpu().numpy()]

    def optimise(self, affines: np.ndarray, steps: int, rate: float, normal: int | None = None) -> np.ndarray:
        """Improve each map. Changes are relative to the middle and radius of the grid, so one rate suits them all.

        Args:
            normal: an axis along which nothing is changed.
        """
        start = self.to_voxels(affines)
        middle = (start.new_tensor(self.fixed.grid.shape[: self.dims]) - 1) / 2
        identity = torch.eye(self.dims).to(start)
        change = torch.zeros_like(start, requires_grad=True)

        def matrices() -> Tensor:
            linear = start[..., :-1] @ (identity + change[..., :-1])
            shift = start[..., -1] + (start[..., :-1] - linear) @ middle + change[..., -1] * middle.mean()
            return torch.cat([linear, shift[..., None]], -1)

        # Adam, written out: torch.optim imports torch's compiler, which takes a second.
        momentum, power = torch.zeros_like(start), torch.zeros_like(start)
        for step in range(steps):
            current = matrices()
            stretch = current[..., :-1].mT @ current[..., :-1]
            stretch = stretch / stretch.diagonal(dim1=1, dim2=2).mean(1)[:, None, None] - identity
            (gradient,) = torch.autograd.grad(self.loss(current) + _STRETCH_PENALTY * stretch.square().sum(), change)
            if normal is not None:
                gradient[:, normal] = gradient[:, :, normal] = 0
            direction = momentum.lerp_(gradient, 0.3) / (1 - 0.7 ** (step + 1))
            scale = (power.lerp_(gradient.square(), 0.05) / (1 - 0.95 ** (step + 1))).sqrt() + 1e-8
            change.data -= rate * (1 + math.cos(math.pi * step / steps)) / 2 * direction / scale
        return self.to_world(matrices())


def _centre_of_mass(scan: Scan) -> np.ndarray:
    mass = (scan.image if scan.mask is None else scan.image * scan.mask)[0, 0]
    profiles = [mass.sum([other for other in range(3) if other != axis]).cpu().numpy() + 1e-9 for axis in range(3)]
    return transform_points(
        scan.grid.affine, [np.average(np.arange(len(profile)), weights=profile) for profile in profiles]
    )


def _starts(moving: Scan, fixed: Scan, normal: int | None) -> np.ndarray:
    """The headers as they are, the fields of view centred, and the centres of mass joined under many rotations."""
    centred = centring_affine(moving.grid, fixed.grid)
    if fixed.grid.is_flat or normal is not None:
        axis = fixed.grid.upright_axes[:, 2 if normal is None else normal]
        turns = Rotation.from_rotvec(np.outer(_START_ANGLES_DEG, axis), degrees=True)
    else:
        turns = Rotation.from_rotvec(list(itertools.product(_START_ANGLES_DEG, repeat=3)), degrees=True)
    source, target = _centre_of_mass(fixed), _centre_of_mass(moving)
    joined = [affine_matrix(turn, target - turn @ source) for turn in centred[:3, :3] @ turns.as_matrix()]
    return np.stack([centred, *joined, *([] if fixed.grid.is_flat else [np.eye(4)])])


def _spacing(moving: Scan, fixed: Scan, side: int) -> float:
    smaller, larger = sorted(scan.box.mean_extent for scan in (moving, fixed))
    return max(max(smaller, larger / 2) / (2 * side if fixed.grid.is_flat else side), fixed.grid.spacing.min())


def _check_alignment(moving: Scan, fixed: Scan, affine: np.ndarray) -> None:
    """Refuse a map under which one scan says next to nothing about the other, or that distorts absurdly."""
    level = _Level(moving, fixed, _spacing(moving, fixed, _LEVELS[1][0]), JointHistogramLoss(bins=8))
    information = -float(level.loss(level.to_voxels(affine[None])))
    stretches = np.linalg.svd(affine[:3, :3], compute_uv=False)
    if not (information > _LEAST_INFORMATION and stretches[0] < _MOST_DISTORTION * stretches[-1]):
        raise InputError(
            "the scans could not be aligned; check that they show the same anatomy, that both or neither are "
            "skull-stripped, and that their headers are right. Across contrasts, use --similarity mi or mind"
        )


def align_affine(moving: Scan, fixed: Scan, similarity: str | ImageLoss = "lncc") -> np.ndarray:
    """The 4x4 map from fixed to moving millimetres under which the scans match best. Unrelated scans are refused."""
    levels = [_Level(moving, fixed, _spacing(moving, fixed, side), similarity_loss(similarity)) for side, *_ in _LEVELS]
    extent = np.ptp(fixed.box.corners @ fixed.box.upright_axes, axis=0)
    # One thin slab can tilt out of another until only a strip is compared, so a search in its plane competes.
    is_slab = not fixed.grid.is_flat and extent.min() < _THIN_SLAB * np.median(extent)
    found = []
    for normal in (None, int(extent.argmin()))[: 1 + is_slab]:
        affines = _starts(moving, fixed, normal)
        with torch.enable_grad():
            for level, (_, count, steps, rate) in zip(levels, _LEVELS, strict=True):
                affines = level.optimise(level.best(affines, count), steps, rate, normal)
        found.append(affines[0])
    tilts_away = is_slab and levels[-1].overlap(found[0]) < _LEAST_OVERLAP * levels[-1].overlap(found[1])
    affine = found[1] if tilts_away else levels[-1].best(np.stack(found), 1)[0]
    _check_alignment(moving, fixed, affine)
    return affine


@dataclass(frozen=True)
class LinearStage:
    """The ``affine`` stage."""

    similarity: str = "lncc"

    def __call__(self, moving: Scan, fixed: Scan, mapping: WorldMapping) -> WorldMapping:
        """See :func:`align_affine`."""
        return WorldMapping(align_affine(moving, fixed, self.similarity), fixed.grid)
