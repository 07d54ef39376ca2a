"""Augmentation for registration."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from monai.config import KeysCollection
from monai.transforms import MapTransform, RandomizableTransform


class RandFlipPairsd(RandomizableTransform, MapTransform):
    """Mirrors a whole ``(B, C, *spatial)`` batch along each of ``spatial_axes`` with probability ``prob``.

    Both scans of a pair turn together, so left labels still meet left labels.
    """

    def __init__(self, keys: KeysCollection, spatial_axes: Sequence[int] = (0,), prob: float = 0.5) -> None:
        RandomizableTransform.__init__(self, prob)
        MapTransform.__init__(self, keys, allow_missing_keys=True)
        self.spatial_axes = spatial_axes

    def randomize(self, data: Any = None) -> None:
        """Draw the axes."""
        self._axes = [axis + 2 for axis in self.spatial_axes if self.R.rand() < self.prob]

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        """Flip every key alike."""
        self.randomize()
        return {**data, **{key: data[key].flip(self._axes) for key in self.key_iterator(data)}}
