"""The rotation that best matches one spherical map to another."""

from __future__ import annotations

import itertools

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from monai_surfreg.geometry.sphere.barycentric import resample_sphere
from monai_surfreg.geometry.sphere.icosphere import icosphere
from monai_surfreg.geometry.sphere.lookup import sample_sphere
from monai_surfreg.geometry.sphere.mesh import Sphere

_SEARCH_STEP_DEG = 8.0  # about the width of a gyrus
_FINEST_STEP_DEG = 0.1
_MAP_LEVEL, _SEARCH_LEVEL, _REFINE_LEVEL = 5, 3, 4
_STARTS = 3


def map_correlation(first: Tensor, second: Tensor) -> Tensor:
    """Pearson's correlation of ``(..., C, V)`` maps over the vertices that both have, averaged over the channels."""
    first, second = first + 0 * second, second + 0 * first
    first, second = first - first.nanmean(-1, keepdim=True), second - second.nanmean(-1, keepdim=True)
    spread = (first.square().nansum(-1) * second.square().nansum(-1)).sqrt()
    return ((first * second).nansum(-1) / spread.clamp(min=1e-30)).mean(-1)


def _correlations(values: Tensor, reference: Tensor, rotations: Rotation, level: int) -> np.ndarray:
    points = torch.tensor(icosphere(level).vertices.T).to(values)
    scores = []
    for inverses in torch.tensor(rotations.inv().as_matrix()).to(values).split(64):
        turned = sample_sphere(values.expand(len(inverses), -1, -1), icosphere(_MAP_LEVEL), inverses @ points)
        scores.append(map_correlation(turned, reference[:, : points.shape[1]]))
    return torch.cat(scores).cpu().numpy()


def fit_rotation(
    values: Tensor, sphere: Sphere, reference: Tensor, reference_sphere: Sphere, max_angle_deg: float = 45.0
) -> tuple[np.ndarray, float]:
    """The 3x3 rotation of ``sphere`` under which ``(C, V)`` values correlate best with the reference, and how well.

    All rotations up to ``max_angle_deg`` are tried on a coarse lattice, and the best few are refined.
    """
    if len(values) != len(reference):
        raise ValueError(f"the map has {len(values)} channels, but the reference has {len(reference)}")
    values = resample_sphere(values.float(), sphere, icosphere(_MAP_LEVEL))
    reference = resample_sphere(reference.to(values), reference_sphere, icosphere(_MAP_LEVEL))
    reach = int(max_angle_deg / _SEARCH_STEP_DEG)
    lattice = _SEARCH_STEP_DEG * np.array(list(itertools.product(range(-reach, reach + 1), repeat=3)))
    angles = np.linalg.norm(lattice, axis=1)
    rotations = Rotation.from_rotvec(lattice[angles.argsort()[: np.sum(angles <= max_angle_deg)]], degrees=True)
    ranking = np.argsort(-_correlations(values, reference, rotations, _SEARCH_LEVEL), kind="stable")
    score, rotation = max(
        (_climb(values, reference, rotations[int(index)]) for index in ranking[:_STARTS]), key=lambda found: found[0]
    )
    return rotation.as_matrix(), score


def _climb(values: Tensor, reference: Tensor, rotation: Rotation) -> tuple[float, Rotation]:
    """A compass search: move about the best axis while that helps, else halve the step."""
    moves, step = np.vstack([np.zeros(3), np.eye(3), -np.eye(3)]), _SEARCH_STEP_DEG / 2
    while True:
        candidates = Rotation.from_rotvec(step * moves, degrees=True) * rotation
        scores = _correlations(values, reference, candidates, _REFINE_LEVEL)
        if scores.max() > scores[0] + 1e-6:
            rotation = candidates[int(scores.argmax())]
        elif (step := step / 2) < _FINEST_STEP_DEG:
            return float(scores[0]), rotation
