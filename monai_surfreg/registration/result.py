"""A registered pair: its mapping, and the fields, images, scores and files that are made from it."""

from __future__ import annotations

import dataclasses
import logging
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from monai_surfreg.geometry.volume.jacobian import jacobian_determinant
from monai_surfreg.geometry.volume.volume import Volume
from monai_surfreg.io.transforms import MATRIX_NAME, write_displacement, write_itk_affine
from monai_surfreg.io.volumes import write_volume
from monai_surfreg.registration.checks import distortion
from monai_surfreg.registration.estimate import Estimate
from monai_surfreg.reports.pair_scores import landmark_error, score_pair
from monai_surfreg.runtime.workers import worker_pool
from monai_surfreg.visualize.qc import draw_qc

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class RegisteredPair:
    """The result of a registration. Fields and images are computed when they are first asked for.

    Attributes:
        inputs: what :func:`load_pair` gave.
        mapping: from the fixed world to the moving one, with the evidence for it and the verdict.
        seconds: how long it took to find.
        writes_fields: whether :meth:`save` writes the dense fields, or the matrix alone.
        fill: the warped scan's value outside the moving one; None for its background.
    """

    inputs: Mapping[str, Any]
    mapping: Estimate
    seconds: float
    writes_fields: bool = True
    fill: float | None = None
    _made: dict[str, Any] = dataclasses.field(default_factory=dict, init=False, repr=False)
    _locks: dict[str, Any] = dataclasses.field(default_factory=dict, init=False, repr=False)

    def _once(self, name: str, make: Callable[[], Any]) -> Any:
        # Before Python 3.12, cached_property would make the threads of other pairs wait.
        with self._locks.setdefault(name, threading.Lock()):
            if name not in self._made:
                self._made[name] = make()
            return self._made[name]

    @property
    def warp(self) -> Volume:
        """The whole mapping as a field on the fixed grid, in its voxels."""
        return self._once("warp", lambda: self.inputs["fixed"].field_of(self.mapping))

    @property
    def inverse_warp(self) -> Volume:
        """The inverse mapping as a field on the moving grid."""
        return self._once("inverse_warp", lambda: self.inputs["moving"].field_of(self.mapping.inverse()))

    @property
    def warped(self) -> Volume:
        """The moving scan on the fixed grid, in its own units."""
        return self._once("warped", lambda: self.inputs["moving"].warped_by(self.warp, "linear", self.fill))

    @property
    def warped_label(self) -> Volume | None:
        """The moving label map on the fixed grid, if there is one."""
        labels = self.inputs.get("moving_label")
        return labels and self._once("warped_label", lambda: labels.warped_by(self.warp, "nearest"))

    @property
    def determinant(self) -> Tensor:
        """det J of :attr:`warp`, as ``(1, 1, *spatial)``."""
        return self._once("determinant", lambda: jacobian_determinant(self.warp.values[None]))

    def volumes(self, inverse: bool = True) -> dict[str, Volume]:
        """The fields and images above, by name, perhaps without the ``inverse``. A failed pair has none."""
        names = (
            [] if self.mapping.failure else ["warp", "warped", "warped_label", *(["inverse_warp"] if inverse else [])]
        )
        return {name: volume for name in names if (volume := getattr(self, name)) is not None}

    def row(self, detailed: bool = False) -> dict[str, Any]:
        """The pair's cells in ``results.csv``; with ``detailed``, all that evaluation reports.

        A failed pair has its cause under ``error``, and the evidence for that, but no scores.
        """
        figures = {**self.mapping.evidence, **distortion(self.mapping), "seconds": self.seconds}
        if self.mapping.failure:
            return figures | {"error": self.mapping.failure}
        scores = score_pair({**self.inputs, **self.volumes(inverse=detailed)}, self.determinant, detailed)
        if "fixed_points" in self.inputs:
            scores["landmark_error_mm"] = landmark_error(
                self.mapping, self.inputs["moving_points"], self.inputs["fixed_points"]
            )
        if scores["folded_voxels"]:
            logger.warning("%s has %d folded voxels.", self.inputs.get("id", "The field"), scores["folded_voxels"])
        by_label = {name: scores.pop(name) for name in list(scores) if name.startswith("label_")}
        return scores | figures | by_label

    def save(self, folder: Path) -> None:
        """Write the transforms, the images and the QC picture into ``folder``. A failed pair gets only the picture."""
        if self.mapping.failure:
            self._draw(folder)
            return

        def write_field(name: str) -> None:
            write_displacement(folder / f"{name}.nii.gz", getattr(self, name))

        def write_images() -> None:
            for name in ("warped", "warped_label"):
                if (volume := getattr(self, name)) is not None:
                    write_volume(folder / f"{name}.nii.gz", volume)
            self._draw(folder)

        fields = ("inverse_warp", "warp") if self.writes_fields else ()
        writers: list[Callable[[], None]] = [write_images, *(partial(write_field, name) for name in fields)]
        with worker_pool(len(writers)) as pool:  # compression and drawing each use one core
            for job in [pool.submit(write) for write in writers]:
                job.result()
        # A slice that is tilted moves along all three axes.
        is_planar = self.warp.spatial_dims == 2 and np.allclose(
            [self.mapping.affine[2, :2], self.warp.affine[2, :2]], 0, atol=1e-4
        )
        write_itk_affine(folder / MATRIX_NAME, self.mapping.affine, 2 if is_planar else 3)

    def _draw(self, folder: Path) -> None:
        shown = self.inputs["moving"], self.inputs["fixed"], self.warped, self.warp
        draw_qc(*shown, folder / "qc.png", self.determinant, self.mapping.failure)
