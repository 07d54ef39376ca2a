"""Values on a voxel grid."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from monai_surfreg.geometry.volume.grids import Grid
from monai_surfreg.geometry.volume.mapping import WorldMapping, field_to_other_grid
from monai_surfreg.geometry.volume.sampling import sample_image
from monai_surfreg.runtime.precision import at_least_float32


@dataclass(frozen=True, eq=False)
class Volume:
    """An image, a label map or a field, and where it lies in the world.

    Attributes:
        values: a plain channel-first tensor, ``(C, X, Y)`` or ``(C, X, Y, Z)``.
        affine: 4x4, from voxel indices to RAS millimetres.
        path: the file that it was read from, if any.
    """

    values: Tensor
    affine: np.ndarray
    path: str | None = None

    @classmethod
    def from_array(cls, array: np.ndarray, affine: np.ndarray, path: str | Path) -> Volume:
        """The volume of a channel-first array that was read from ``path``."""
        return cls(torch.from_numpy(array).contiguous(), affine, str(path))

    @classmethod
    def from_tensor(cls, tensor: Tensor) -> Volume:
        """The volume of a channel-first ``MetaTensor``, sharing its memory. A plain tensor gets 1 mm RAS voxels."""
        given, affine = np.asarray(getattr(tensor, "affine", torch.eye(4)).cpu(), float), np.eye(4)
        dims = min(len(given) - 1, 3)  # MONAI gives a 2-D image a 3x3 affine
        affine[:dims, :dims], affine[:dims, 3] = given[:dims, :dims], given[:dims, -1]
        path = getattr(tensor, "meta", {}).get("filename_or_obj")
        return cls(tensor.as_subclass(Tensor), affine, path if isinstance(path, str) else None)

    @property
    def grid(self) -> Grid:
        """The grid of the values, which is one voxel thick for a 2-D image."""
        return Grid((*self.values.shape[1:], 1)[:3], self.affine)

    @property
    def spatial_dims(self) -> int:
        """How many spatial axes the values have: 2 or 3."""
        return self.values.ndim - 1

    @property
    def batch(self) -> Tensor:
        """The values as ``(1, C, *grid.shape)``."""
        return self.values[None] if self.spatial_dims == 3 else self.values[None, ..., None]

    def with_batch(self, batch: Tensor) -> Volume:
        """Other ``(1, C, *grid.shape)`` values as a volume on this grid."""
        return Volume(batch[0].reshape(-1, *self.values.shape[1:]), self.affine)

    def field_of(self, mapping: WorldMapping) -> Volume:
        """A mapping from this volume's world, as a displacement field on its grid."""
        return self.with_batch(mapping.field_on(self.grid)[:, : self.spatial_dims])

    def warped_by(self, field: Volume, mode: str | None = None, fill: float | None = 0) -> Volume:
        """This volume on the grid of a displacement field. The two meet in world space, as in ITK.

        Args:
            field: in voxels of its own grid.
            mode: ``"linear"`` or ``"nearest"``; by default nearest for integers and booleans.
            fill: the value outside this volume. None repeats its edge.
        """
        positions = field_to_other_grid(at_least_float32(field.values)[None], field.grid, self.grid)
        mode = mode or ("linear" if self.values.is_floating_point() else "nearest")
        return field.with_batch(sample_image(self.batch.to(positions.device), positions, mode, fill))
