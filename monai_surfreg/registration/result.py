"""A registered pair: its mapping, and the fields, images, scores and files that are made from it."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from monai_surfreg.geometry.volume.mapping import WorldMapping
from monai_surfreg.geometry.volume.volume import Volume
from monai_surfreg.io.transforms import write_displacement
from monai_surfreg.io.volumes import write_volume
from monai_surfreg.reports.pair_scores import score_pair
from monai_surfreg.visualize.qc import draw_qc


@dataclass(frozen=True, eq=False)
class RegisteredPair:
    """The result of a registration. Fields and images are computed when they are first asked for.

    Attributes:
        inputs: the volumes of the loaded pair, by key.
        mapping: from the fixed world to the moving one.
        seconds: how long it took to find.
    """

    inputs: Mapping[str, Any]
    mapping: WorldMapping
    seconds: float

    @cached_property
    def warp(self) -> Volume:
        """The whole mapping as a field on the fixed grid, in its voxels."""
        return self.inputs["fixed"].field_of(self.mapping)

    @cached_property
    def inverse_warp(self) -> Volume:
        """The inverse mapping as a field on the moving grid."""
        return self.inputs["moving"].field_of(self.mapping.inverse())

    @cached_property
    def warped(self) -> Volume:
        """The moving scan on the fixed grid, in its own units."""
        return self.inputs["moving"].warped_by(self.warp, "linear")

    @cached_property
    def warped_label(self) -> Volume | None:
        """The moving label map on the fixed grid, if there is one."""
        return self.inputs["moving_label"].warped_by(self.warp, "nearest") if "moving_label" in self.inputs else None

    def volumes(self) -> dict[str, Volume]:
        """All of the fields and images above that exist, by name."""
        names = ("warp", "inverse_warp", "warped", "warped_label")
        return {name: volume for name in names if (volume := getattr(self, name)) is not None}

    def row(self, detailed: bool = False) -> dict[str, Any]:
        """The pair's cells in ``results.csv``; with ``detailed``, all that evaluation reports."""
        return score_pair({**self.inputs, **self.volumes()}, detailed) | {"seconds": self.seconds}

    def save(self, folder: Path) -> None:
        """Write the fields, the images and the QC picture into ``folder``."""
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # compression and drawing each use one core
            jobs = [
                pool.submit(
                    write_displacement if name.endswith("warp") else write_volume, folder / f"{name}.nii.gz", volume
                )
                for name, volume in self.volumes().items()
            ]
            shown = self.inputs["moving"], self.inputs["fixed"], self.warped, self.warp
            jobs.append(pool.submit(draw_qc, *shown, folder / "qc.png"))
        for job in jobs:
            job.result()
