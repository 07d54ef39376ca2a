"""Applying a saved registration, ours or ANTs', to other files."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from monai_surfreg.cohorts.manifests import Case
from monai_surfreg.cohorts.scan_cohort import scan_name
from monai_surfreg.errors import InputError, raise_problems
from monai_surfreg.geometry.volume.grids import Grid
from monai_surfreg.geometry.volume.mapping import WorldMapping, lift_field
from monai_surfreg.io.points import move_mesh, move_points
from monai_surfreg.io.transforms import read_displacement, read_itk_affine
from monai_surfreg.io.volumes import read_labels, read_volume, write_volume


def files_to_move(files: Mapping[str, str | None]) -> list[Case]:
    """A case for each of ``image``, ``label``, ``points`` and ``mesh`` that is given."""
    cases = [{"id": kind, "path": path} for kind, path in files.items() if path is not None]
    missing = [f"--{case['id']} {case['path']} does not exist" for case in cases if not Path(case["path"]).exists()]
    raise_problems(
        missing if cases else [f"there is nothing to move; give one of {', '.join(f'--{kind}' for kind in files)}"]
    )
    return cases


class SavedTransform:
    """Pulls images onto a field's grid, and pushes points and meshes off it: they travel in opposite directions.

    Args:
        output_dir: each result goes into its folder ``image``, ``label``, ``points`` or ``mesh``.
        warp: a displacement field.
        affine: ANTs' ``.mat`` file, as in ``antsApplyTransforms -t warp -t affine``.
        invert_affine: as in ``-t [affine,1] -t warp``, for ANTs' inverse field.
        reference: an image whose grid the results get. By default the field's.
        coordinates: ``"ras"`` or ``"lps"``, for point lists.
    """

    def __init__(
        self,
        output_dir: str,
        warp: str | None = None,
        affine: str | None = None,
        invert_affine: bool = False,
        reference: str | None = None,
        coordinates: str = "ras",
    ) -> None:
        self.output_dir, self.coordinates, self.has_affine = Path(output_dir), coordinates, affine is not None
        if warp is None and affine is None:
            raise InputError("--warp is missing; give a warp.nii.gz, or ANTs' files as --warp and --affine")
        matrix = np.eye(4) if affine is None else read_itk_affine(affine)
        field = None if warp is None else read_displacement(warp)
        self.reference = read_volume(reference) if reference else None if invert_affine else field
        grid = Grid((1, 1, 1), np.eye(4)) if field is None else field.grid
        self.is_flat = np.array_equal(matrix[2], (0, 0, 1, 0)) and grid.is_flat
        self.mapping = WorldMapping(
            np.linalg.inv(matrix) if invert_affine else matrix,
            grid.moved(matrix) if invert_affine else grid,
            None if field is None else lift_field(field.values[None]),
        )

    def move(self, case: Case) -> dict[str, Any]:
        """Write the moved copy of one case of :func:`files_to_move`, and give its row of the table."""
        kind, source = case["id"], case["path"]
        target = (
            self.output_dir
            / kind
            / (f"{scan_name(source)}.nii.gz" if kind in ("image", "label") else Path(source).name)
        )
        if target.exists():
            raise InputError(f"{target} exists; choose a new --output_dir")
        if kind == "points":
            move_points(source, target, self._move_points, self.coordinates, self.is_flat)
        elif kind == "mesh":
            move_mesh(source, target, self._move_points)
        elif self.reference is None:
            raise InputError("--reference is missing; give the image whose grid the result is to have")
        else:
            image = read_labels(source) if kind == "label" else read_volume(source, fill=0)
            write_volume(target, image.warped_by(self.reference.field_of(self.mapping)))
        return {"input": source, "output": str(target)}

    def _move_points(self, points: np.ndarray) -> np.ndarray:
        moved, inside = self.mapping.move_points(points)
        # Our fields hold the affine part too, so outside them nothing is known.
        if not self.has_affine and not inside.all():
            raise InputError(
                f"{np.sum(~inside):,} of {len(points):,} points lie outside the field; check --coordinates, and note "
                "that points of the moving scan need inverse_warp.nii.gz"
            )
        return moved
