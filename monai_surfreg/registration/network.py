"""The network stage."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monai_surfreg.devices import autocast
from monai_surfreg.geometry.volume.fields import compose_fields, warp_image
from monai_surfreg.geometry.volume.grids import squeeze_flat
from monai_surfreg.geometry.volume.jacobian import remove_folds
from monai_surfreg.geometry.volume.mapping import WorldMapping, lift_field
from monai_surfreg.geometry.volume.separable import gaussian_smooth
from monai_surfreg.registration.scan import Scan
from monai_surfreg.registration.working_space import WorkingSpace

_BROAD_VOXELS = 3.0  # sigma of the smoothing that gives the second pass its start


@dataclass(frozen=True)
class Placement:
    """The stage before a network, which lays the model's working grid over both scans.

    Attributes:
        space: the model's preprocessing.
        align: whether the scans are aligned, or the grid is only centred on each.
    """

    space: WorkingSpace
    align: bool

    def __call__(self, moving: Scan, fixed: Scan, mapping: WorldMapping) -> WorldMapping:
        """An affine mapping whose ``grid`` is the working grid in the fixed scan."""
        moving_grid, grid = self.space.place_pair(moving, fixed, self.align)
        return WorldMapping(moving_grid.affine @ np.linalg.inv(grid.affine), grid)


@dataclass(frozen=True)
class NetworkStage:
    """Predicts the field with a trained network.

    Attributes:
        network: takes ``(1, 2, *spatial)`` and gives a field.
        space: its preprocessing.
        precision: of the forward pass; by default bfloat16 where the hardware does it natively.
    """

    network: nn.Module
    space: WorkingSpace
    precision: str | None = None

    def __call__(self, moving: Scan, fixed: Scan, mapping: WorldMapping) -> WorldMapping:
        """The mapping of a :class:`Placement`, with a field on its grid."""
        grid = mapping.grid
        pair = squeeze_flat(torch.cat([moving.on(grid.moved(mapping.affine)).image, fixed.on(grid).image], 1))
        field = predict_twice(pair, self._predict) if self.space.second_pass else self._predict(pair)
        return replace(mapping, field=lift_field(remove_folds(field) if self.space.unfold else field))

    def _predict(self, pair: Tensor) -> Tensor:
        with autocast(pair.device, self.precision):
            return self.network(pair)


def predict_twice(pair: Tensor, predict: Callable[[Tensor], Tensor]) -> Tensor:
    """The mean of a predicted field and of a second one, which starts from the broad part of the first.

    Going on from the whole field would sharpen its edges twice, until they fold. The second look is shifted by a
    voxel, so that the errors of strided layers partly cancel.
    """
    field = predict(pair)
    dims, broad = field.shape[1], gaussian_smooth(field, _BROAD_VOXELS)
    again = F.pad(torch.cat([warp_image(pair[:, :1], broad), pair[:, 1:]], 1), (1, 0) * dims, mode="replicate")
    return (field + compose_fields(broad, F.pad(predict(again), (-1, 0) * dims))) / 2
