"""Applying a saved registration, ours or ANTs', to other files."""

from __future__ import annotations

import filecmp
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from monai_surfreg.cohorts.manifests import Case
from monai_surfreg.cohorts.scan_cohort import scan_name
from monai_surfreg.errors import InputError, raise_problems
from monai_surfreg.geometry.volume.grids import Grid
from monai_surfreg.geometry.volume.mapping import WorldMapping, lift_field
from monai_surfreg.geometry.volume.volume import Volume
from monai_surfreg.io.meshes import move_mesh
from monai_surfreg.io.placement import check_placement
from monai_surfreg.io.points import move_points
from monai_surfreg.io.transforms import MATRIX_NAME, read_itk_affine, read_transform
from monai_surfreg.io.volumes import declares_labels, read_labels, read_volume, write_volume


def files_to_move(files: Mapping[str, str | None]) -> list[Case]:
    """List the files to apply a transform to.

    Args:
        files: a path or None for each of ``image``, ``label``, ``points`` and ``mesh``.

    Returns:
        A case with the kind as its ``id`` and the ``path``, for each that is given.

    Raises:
        InputError: if none is given, or one does not exist.
    """
    cases = [{"id": kind, "path": path} for kind, path in files.items() if path is not None]
    missing = [f"--{case['id']} {case['path']} does not exist" for case in cases if not Path(case["path"]).exists()]
    raise_problems(
        missing if cases else [f"there is nothing to move; give one of {', '.join(f'--{kind}' for kind in files)}"]
    )
    return cases


def _chain(steps: Sequence[np.ndarray | Volume]) -> WorldMapping:
    """One mapping for matrices and at most one field, in the order in which a point passes through them."""
    mapping = WorldMapping(np.eye(4), Grid((1, 1, 1), np.eye(4)), repeat_edge=False)
    for step in steps:
        if not isinstance(step, Volume):
            mapping = replace(mapping, affine=step @ mapping.affine)
        elif mapping.field is None:  # a field after a matrix is the same field, on its grid moved back, before it
            grid = step.grid.moved(np.linalg.inv(mapping.affine))
            mapping = replace(mapping, grid=grid, field=lift_field(step.values[None]))
        else:
            raise InputError(f"{step.path} holds several fields; join them with antsApplyTransforms -o [warp.nii.gz,1]")
    return mapping


def _is_part_of(matrix: Path, field: Path) -> bool:
    """Whether a matrix is the one that a registration wrote beside its field, or a copy of it."""
    own = field.with_name(MATRIX_NAME)
    is_result = field.name in ("warp.nii.gz", "inverse_warp.nii.gz") and field.with_name("qc.png").is_file()
    return is_result and own.is_file() and matrix.is_file() and filecmp.cmp(matrix, own, shallow=False)


class SavedTransform:
    """Pulls images onto a field's grid, and pushes points and meshes off it: they travel in opposite directions.

    As in ANTs, a field moves nothing beyond its own grid.

    Args:
        output_dir: each result goes into its folder ``image``, ``label``, ``points`` or ``mesh``.
        warp: a displacement field, or ANTs' ``Composite.h5``.
        affine: a linear transform from ITK or ANTs, as in ``antsApplyTransforms -t warp -t affine``.
        invert_affine: as in ``-t [affine,1] -t warp``, for ANTs' inverse field.
        reference: an image whose grid the results get. By default the field's, unless a matrix comes before it.
        coordinates: ``"ras"`` or ``"lps"``, for point lists that do not declare theirs.
        fill: the value of an image outside its grid and where it is NaN. By default its background and 0.

    Raises:
        InputError: if there is no transform, or it or the reference cannot be read.
    """

    def __init__(
        self,
        output_dir: str,
        warp: str | None = None,
        affine: str | None = None,
        invert_affine: bool = False,
        reference: str | None = None,
        coordinates: str = "ras",
        fill: float | None = None,
    ) -> None:
        self.output_dir, self.coordinates, self.fill = Path(output_dir), coordinates, fill
        if warp is None and affine is None:
            raise InputError("--warp is missing; give a warp.nii.gz, or ANTs' files as --warp and --affine")
        if invert_affine and affine is None:
            raise InputError("--invert_affine needs --affine")
        if warp is not None and affine is not None and _is_part_of(Path(affine), Path(warp)):
            raise InputError(f"{warp} already holds {affine}, which would be applied twice; leave --affine out")
        steps = [] if warp is None else read_transform(warp)
        if affine is not None:
            matrix = read_itk_affine(affine)
            steps = [np.linalg.inv(matrix), *steps] if invert_affine else [*steps, matrix]
        self.mapping = _chain(steps)
        self.has_affine = not all(isinstance(step, Volume) for step in steps)
        self.is_foreign = self.has_affine and (warp is not None or Path(str(affine)).name != MATRIX_NAME)
        self.is_flat = np.array_equal(self.mapping.affine[2], (0, 0, 1, 0)) and self.mapping.grid.is_flat
        given = read_volume(reference) if reference else None
        for volume in (*steps, given):
            if isinstance(volume, Volume):
                check_placement(volume, strict=self.is_foreign)
        self.reference = given or (steps[0] if isinstance(steps[0], Volume) else None)

    def move(self, case: Case) -> dict[str, Any]:
        """Write the moved copy of a file.

        Args:
            case: one of :func:`files_to_move`.

        Returns:
            Its row of the results table: ``input`` and ``output``.

        Raises:
            InputError: if the file cannot be read or moved, an image has no reference, or the output exists.
        """
        kind, source = case["id"], case["path"]
        name = f"{scan_name(source)}.nii.gz" if kind in ("image", "label") else Path(source).name
        target = self.output_dir / kind / name
        if target.exists():
            raise InputError(f"{target} exists; choose a new --output_dir")
        if kind == "points":
            move_points(source, target, self._move_points, self.coordinates, self.is_flat)
        elif kind == "mesh":
            move_mesh(source, target, self._move_points)
        elif self.reference is None:
            raise InputError("--reference is missing; give the image whose grid the result is to have")
        elif kind == "image" and declares_labels(source):
            raise InputError(f"{source} is a label map, whose ids must not be interpolated; give it as --label")
        else:
            image = read_labels(source) if kind == "label" else read_volume(source, self.fill or 0)
            check_placement(image, strict=self.is_foreign)
            fill = self.fill if kind == "image" else None
            write_volume(target, image.warped_by(self.reference.field_of(self.mapping), fill=fill))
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
