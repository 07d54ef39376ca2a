"""Reading the scans of a case with their label maps and masks, and checking that they fit together."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from monai_surfreg.cohorts.pairs import scan_keys
from monai_surfreg.errors import InputError
from monai_surfreg.geometry.volume.grids import Grid, resample_to_grid
from monai_surfreg.geometry.volume.volume import Volume
from monai_surfreg.io.volumes import read_labels, read_volume

Source = str | Path | Tensor | Volume


def _load(source: Source, read: Callable[[str | Path], Volume]) -> Volume:
    if isinstance(source, Volume):
        return source
    return Volume.from_tensor(source) if isinstance(source, Tensor) else read(source)


def load_scan(image: Source, label: Source | None = None, mask: Source | None = None) -> dict[str, Volume]:
    """Read a scan and the companions that it has. Each is a file, a ``MetaTensor`` or a volume.

    Args:
        image: the scan, with one channel.
        label: its label map.
        mask: positive where it is to be matched.

    Returns:
        ``image`` and, if given, ``label`` and ``mask``, all in the scan's array order.

    Raises:
        InputError: for an unreadable file, a constant scan, an empty mask, or a companion on another grid.
    """
    scan = _load(image, read_volume)
    name = scan.path or "the image"
    if scan.spatial_dims not in (2, 3) or len(scan.values) != 1:
        raise InputError(f"{name} has shape {tuple(scan.values.shape)}, but must be channel-first with one channel")
    lowest, highest = scan.values.aminmax()
    if not lowest < highest:
        raise InputError(f"{name} is constant or holds NaN, so there is nothing to register")
    volumes = {"image": scan}
    for key, source, read in (("label", label, read_labels), ("mask", mask, partial(read_volume, fill=0))):
        if source is not None:
            companion = _load(source, read)
            volumes[key] = _on_grid_of(scan, companion, companion.path or f"the {key}", name)
    if "mask" in volumes and not (volumes["mask"].values > 0).any():
        raise InputError(f"the mask of {name} is empty; a mask is positive where the scan is to be matched")
    return volumes


def _on_grid_of(scan: Volume, companion: Volume, name: str, scan_name: str) -> Volume:
    """The companion in the scan's array order. The same voxels, stored along other axes, are still the same grid."""
    grid, other = scan.grid, companion.grid
    if grid.matches(other):
        return companion
    steps = grid.matrix_to(other)[:3, :3].round()
    if np.array_equal(steps @ steps.T, np.eye(3)):
        reordered = Grid.centred(np.abs(steps.T) @ other.shape, other.affine[:3, :3] @ steps, other.centre)
        if grid.matches(reordered):
            return scan.with_batch(resample_to_grid(companion.batch, other, grid, "nearest"))
    difference = f"shapes {other.shape} and {grid.shape}" if other.shape != grid.shape else "their affines differ"
    raise InputError(f"{name} is not on the grid of {scan_name} ({difference}); resample it onto the scan")


def load_pair(case: Mapping[str, Any]) -> dict[str, Any]:
    """A pair with :func:`load_scan` applied to its moving and its fixed scan. Keys whose value is None are dropped."""
    pair = {key: value for key, value in case.items() if value is not None}
    for names in map(scan_keys, ("moving", "fixed")):
        volumes = load_scan(pair[names["image"]], pair.get(names["label"]), pair.get(names["mask"]))
        pair |= {names[key]: volume for key, volume in volumes.items()}
    return pair
