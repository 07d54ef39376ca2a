"""Hausdorff distances between label maps, in millimetres.

MONAI's ``HausdorffDistanceMetric`` needs one-hot maps, ignores the affine, and is infinite if one label is absent.
"""

from __future__ import annotations

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from monai_surfreg.geometry.grids import transform_points


def _borders(labels: np.ndarray) -> dict[int, np.ndarray]:
    """For each id but 0, the flat indices of its voxels that share a face with another id or with the outside."""
    border = np.zeros(labels.shape, bool)
    for axis in np.flatnonzero(np.array(labels.shape) > 1):
        along, marks = np.moveaxis(labels, axis, 0), np.moveaxis(border, axis, 0)
        differs = along[1:] != along[:-1]
        marks[1:] |= differs
        marks[:-1] |= differs
        marks[[0, -1]] = True
    indices = np.flatnonzero(border & (labels != 0))
    indices = indices[labels.ravel()[indices].argsort(kind="stable")]
    ids, starts = np.unique(labels.ravel()[indices], return_index=True)
    return dict(zip(ids.tolist(), np.split(indices, starts[1:]), strict=False))


def hausdorff_per_label(first: Tensor, second: Tensor, affine: np.ndarray, percentile: float = 95) -> dict[int, float]:
    """For each id in both ``(X, Y, Z)`` maps, that percentile of the border distances, in the worse direction."""

    def directed(source: np.ndarray, target: np.ndarray) -> float:
        points = [
            transform_points(affine, np.transpose(np.unravel_index(flat, first.shape))) for flat in (source, target)
        ]
        distances = KDTree(points[1], balanced_tree=False, compact_nodes=False).query(
            points[0], workers=torch.get_num_threads()
        )[0]
        return float(np.percentile(distances, percentile))

    a, b = _borders(first.cpu().numpy()), _borders(second.cpu().numpy())
    return {label: max(directed(a[label], b[label]), directed(b[label], a[label])) for label in a if label in b}
