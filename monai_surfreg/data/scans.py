"""A scan that is ready to be registered: checked, scaled to [0, 1], with its label map and mask."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monai_surfreg.data.volumes import from_batch, grid_of, read_labels, read_volume, to_batch
from monai_surfreg.errors import InputError
from monai_surfreg.geometry.grids import Grid, affine_matrix, field_of_view, resample_to_grid

ROBUST_PERCENTILES = (0.5, 99.5)


def load_scan(image: str | Path | Tensor, label: Any = None, mask: Any = None) -> dict[str, Tensor]:
    """Read a scan and those companions that it has, from files or ``MetaTensor``s, and check that they fit together."""
    scan = image if isinstance(image, Tensor) else read_volume(image)
    name = "the image" if isinstance(image, Tensor) else image
    if scan.ndim not in (3, 4) or len(scan) != 1:
        raise InputError(f"{name} has shape {tuple(scan.shape)}, but must be channel-first with one channel")
    if not to_batch(scan).min() < to_batch(scan).max():
        raise InputError(f"{name} is constant or holds NaN, so there is nothing to register")
    volumes = {"image": scan}
    for key, source, read in (("label", label, read_labels), ("mask", mask, partial(read_volume, fill=0))):
        if source is not None:
            companion = source if isinstance(source, Tensor) else read(source)
            volumes[key] = _on_grid_of(scan, companion, f"the {key}" if isinstance(source, Tensor) else source, name)
    if "mask" in volumes and not (volumes["mask"] > 0).any():
        raise InputError(f"the mask of {name} is empty; a mask is positive where the scan is to be matched")
    return volumes


def _on_grid_of(scan: Tensor, companion: Tensor, name: object, scan_name: object) -> Tensor:
    """The companion in the scan's array order. The same voxels, stored along other axes, are still the same grid."""
    grid, other = grid_of(scan), grid_of(companion)
    if grid.matches(other):
        return companion
    steps = grid.matrix_to(other)[:3, :3].round()
    if np.array_equal(steps @ steps.T, np.eye(3)):
        reordered = Grid.centred(np.abs(steps.T) @ other.shape, other.affine[:3, :3] @ steps, other.centre)
        if grid.matches(reordered):
            return from_batch(resample_to_grid(to_batch(companion), other, grid, "nearest"), scan)
    difference = f"shapes {other.shape} and {grid.shape}" if other.shape != grid.shape else "their affines differ"
    raise InputError(f"{name} is not on the grid of {scan_name} ({difference}); resample it onto the scan")


def scale_intensity(image: Tensor, percentiles: Sequence[float] = ROBUST_PERCENTILES) -> Tensor:
    """Map two percentiles of the foreground to 0 and 1, and clip.

    A value that fills most of the border is padding or a removed skull, whatever its level: it becomes 0 and does
    not count. So units, offsets and the share of empty space change nothing.
    """
    values = image.squeeze().cpu().numpy()
    border = np.concatenate([np.moveaxis(values, axis, 0)[[0, -1]].ravel() for axis in range(values.ndim)])
    background = np.quantile(border, 0.5, method="lower")
    foreground = values != background if np.mean(border == background) > 0.5 else np.ones(values.shape, bool)
    low, high = np.percentile(values[foreground], percentiles).tolist()
    inside = torch.from_numpy(foreground).view(image.shape).to(image.device)
    if high == low:  # a binary image
        return inside.float() if not foreground.all() else (image != low).float()
    return (image.float() - low).div_(high - low).clamp_(0, 1).mul_(inside)


@dataclass(frozen=True)
class Scan:
    """Plain ``(1, 1, *grid.shape)`` tensors: the image in [0, 1], and label ids and a boolean mask if there are any."""

    grid: Grid
    image: Tensor
    label: Tensor | None = None
    mask: Tensor | None = None

    @classmethod
    def from_volumes(
        cls, volumes: Mapping[str, Tensor], percentiles: Sequence[float] = ROBUST_PERCENTILES, device: Any = None
    ) -> Scan:
        """From what :func:`load_scan` returns."""
        tensors = {key: to_batch(volume).to(device) for key, volume in volumes.items()}
        mask = tensors["mask"] > 0 if "mask" in tensors else None
        return cls(
            grid_of(volumes["image"]), scale_intensity(tensors["image"], percentiles), tensors.get("label"), mask
        )

    @property
    def valid(self) -> Tensor:
        """The mask, or true everywhere."""
        return torch.ones_like(self.image, dtype=torch.bool) if self.mask is None else self.mask

    @cached_property
    def box(self) -> Grid:
        """The smallest part of the grid that holds all of the foreground."""
        occupied = [
            self.image[0, 0].amax([other for other in range(3) if other != axis]).nonzero() for axis in range(3)
        ]
        first, last = np.array([(int(indices[0]), int(indices[-1])) for indices in occupied]).T
        least = np.minimum(self.grid.shape, 2)
        return Grid(tuple(np.maximum(last - first + 1, least).tolist()), self.grid.affine @ affine_matrix(1, first))

    def on(self, grid: Grid) -> Scan:
        """This scan on another grid. Its edge is repeated outside its field of view, and the mask is false there."""
        image = resample_to_grid(self.image, self.grid, grid, antialias=True)
        label = None if self.label is None else resample_to_grid(self.label, self.grid, grid, "nearest", fill=0)
        if self.mask is None:
            return Scan(grid, image, label, field_of_view(self.grid, grid, image.device))
        return Scan(grid, image, label, resample_to_grid(self.mask, self.grid, grid, "nearest", fill=False))
