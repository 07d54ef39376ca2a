"""Augmentation for registration."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform, Randomizable
from torch import Tensor


class RandFlipShiftd(Randomizable, MapTransform):
    """Mirrors and shifts a whole ``(B, C, *spatial)`` batch by whole voxels, so that nothing is interpolated.

    Both scans of a pair move together, and left labels still meet left labels. Absent keys are passed over.

    Args:
        flip_axes: the spatial axes that are mirrored half of the time.
        max_shift: in voxels, along each axis. The edge is repeated.
    """

    def __init__(self, keys: KeysCollection, flip_axes: Sequence[int] = (0,), max_shift: int = 2) -> None:
        super().__init__(keys, allow_missing_keys=True)
        self.flip_axes, self.max_shift = flip_axes, max_shift

    def randomize(self, data: Any = None) -> None:
        """Draw the flips and the shifts."""
        self._flipped = [axis for axis in self.flip_axes if self.R.rand() < 0.5]
        self._shifts = self.R.randint(-self.max_shift, self.max_shift + 1, 3).tolist()

    def _move(self, values: Tensor) -> Tensor:
        for axis, size in enumerate(values.shape[2:]):
            index = (torch.arange(size, device=values.device) + self._shifts[axis]).clamp_(0, size - 1)
            values = values.index_select(2 + axis, index.flip(0) if axis in self._flipped else index)
        return values

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        """Move every key alike."""
        self.randomize()
        return {**data, **{key: self._move(data[key]) for key in self.key_iterator(data)}}
