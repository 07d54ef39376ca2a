"""Augmentation for registration."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform, Randomizable
from torch import Tensor

from monai_surfreg.geometry.sampling import matrix_to_positions, sample_image


class RandPerturbPaird(Randomizable, MapTransform):
    """Mirrors, shifts and distorts a whole ``(B, C, *spatial)`` batch on its device, and changes its contrast.

    Both scans of a pair change alike, so left labels still meet left labels. Floating-point keys are images in
    [0, 1]; the others, labels and masks, are not interpolated. The edge is repeated. Absent keys are passed over.

    Args:
        mirror: flip the first axis half of the time.
        max_shift: in whole voxels, along each axis.
        distortion: the spread of each entry of a linear map about the identity.
        distortion_prob: how often that map is applied. Otherwise nothing is blurred.
        contrast: the spread of the logarithm of a gamma correction.
    """

    def __init__(
        self,
        keys: KeysCollection,
        mirror: bool = True,
        max_shift: int = 2,
        distortion: float = 0.05,
        distortion_prob: float = 0.7,
        contrast: float = 0.2,
    ) -> None:
        super().__init__(keys, allow_missing_keys=True)
        self.mirror, self.max_shift, self.contrast = mirror, max_shift, contrast
        self.distortion, self.distortion_prob = distortion, distortion_prob

    def randomize(self, data: Any) -> None:
        """Draw a change for a batch like ``data``."""
        dims, middle = data.ndim - 2, (np.array(data.shape[2:]) - 1) / 2
        linear = np.eye(dims) + self.R.normal(0, self.distortion, (dims, dims)) * (self.R.rand() < self.distortion_prob)
        if self.mirror and self.R.rand() < 0.5:
            linear[0] *= -1
        shift = middle - linear @ middle + self.R.randint(-self.max_shift, self.max_shift + 1, dims)
        self._matrix = torch.tensor(np.column_stack([linear, shift])[None], dtype=torch.float32)
        self._gamma = float(np.exp(self.R.normal(0, self.contrast)))

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        """Move every key alike."""
        present: dict[Hashable, Tensor] = {key: data[key] for key in self.key_iterator(data)}
        first = next(iter(present.values()))
        self.randomize(first)
        positions = matrix_to_positions(self._matrix.to(first.device, non_blocking=True), first.shape[2:])
        positions = positions.expand(len(first), *positions.shape[1:])
        changed = {
            key: sample_image(values, positions).add_(1e-6).log_().mul_(self._gamma).exp_()
            if values.is_floating_point()
            else sample_image(values, positions, "nearest")
            for key, values in present.items()
        }
        return {**data, **changed}
