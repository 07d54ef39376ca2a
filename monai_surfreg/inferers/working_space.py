"""The grid and intensity range in which a network sees every scan."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.transforms import Transform
from torch import Tensor

from monai_surfreg.data.manifests import Case, inspect_cases
from monai_surfreg.data.scan_cohort import ScanCohort
from monai_surfreg.data.scans import ROBUST_PERCENTILES, Scan, load_scan
from monai_surfreg.data.volumes import to_batch
from monai_surfreg.errors import InputError
from monai_surfreg.geometry import resize_image
from monai_surfreg.geometry.grids import Grid, affine_matrix, squeeze_flat
from monai_surfreg.inferers.affine import align_affine, check_alignment
from monai_surfreg.inferers.stages import parse_stages

logger = logging.getLogger(__name__)

_MOST_VOXELS = 96 * 112 * 96
_SIZE_MULTIPLE = 8
_TEMPLATE_SIDE, _TEMPLATE_SCANS = 40, 16
_AFFINE_MARGIN = 1.06


@dataclass(frozen=True)
class WorkingSpace:
    """A registration model's preprocessing, which its file carries.

    Attributes:
        spatial_size: voxels along R, A and S; two numbers for slices.
        spacing: millimetres along the same axes. None stretches each scan's array to ``spatial_size`` as it is
            stored, which is what the SymTrans authors did.
        percentiles: the foreground intensities that become 0 and 1.
        stages: the model's default stages.
        similarity: what the affine and refinement stages optimise.
        unfold: whether any folds in the network's field are smoothed away.
        template: a coarse mean of aligned training scans over the working grid, if training aligned them.
    """

    spatial_size: Sequence[int]
    spacing: Sequence[float] | None
    percentiles: Sequence[float] = ROBUST_PERCENTILES
    stages: Sequence[str] = ("network",)
    similarity: str = "lncc"
    unfold: bool = False
    template: Tensor | None = None

    @property
    def spatial_dims(self) -> int:
        """2 or 3."""
        return len(self.spatial_size)

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that rebuild this space."""
        return {
            field.name: getattr(self, field.name)
            for field in fields(self)
            if field.name != "template" or self.template is not None
        }

    def centred_on(self, grid: Grid) -> Grid:
        """The working grid in the middle of a scan's field of view."""
        if grid.is_flat != (self.spatial_dims == 2):
            raise InputError(f"the model is {self.spatial_dims}-D, but the scan has shape {grid.shape}")
        shape = (*self.spatial_size, 1)[:3]
        if self.spacing is None:
            return grid.resized(shape)
        steps = _working_axes(grid) * (*self.spacing, 1)[:3]
        centred = Grid.centred(shape, steps, grid.centre)
        # Where the two lattices are alike but half a voxel apart, a shift saves the blur of interpolating.
        inverse = grid.matrix_to(centred)
        alike = np.isclose(np.abs(inverse[:3, :3]).max(1), 1, atol=1e-4) & np.isclose(
            inverse[:3, 3] % 1, 0.5, atol=1e-3
        )
        return Grid(centred.shape, centred.affine @ affine_matrix(1, 0.5 * alike))

    def aligned_to(self, scan: Scan) -> Grid:
        """The working grid where it makes the scan look like the template; centred if there is none."""
        centred = self.centred_on(scan.grid)
        if self.template is None:
            return centred
        template = Scan(centred.resized(self.template.shape), self.template[None, None].to(scan.image))
        affine = align_affine(scan, template, self.similarity)
        check_alignment(scan, template, affine)
        return centred.moved(affine)


class ToWorkingSpaced(Transform):
    """Reads a case's ``image``, ``label`` and ``mask`` files, and gives plain tensors on the working grid.

    Args:
        labels: whether items have a ``label``. It is all background for a case without one.
    """

    def __init__(self, space: WorkingSpace, labels: bool = False) -> None:
        self.space, self.labels = space, labels

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Tensor]:
        """One case."""
        scan = _read(data, self.space.percentiles)
        try:
            scan = scan.on(self.space.aligned_to(scan))
        except InputError as error:
            raise InputError(f"{data['image']}: {error}") from error
        item = {"image": scan.image, "mask": scan.valid}
        if self.labels:
            item["label"] = torch.zeros_like(scan.image, dtype=torch.int32) if scan.label is None else scan.label
        return {key: squeeze_flat(values)[0].contiguous() for key, values in item.items()}


class _Survey(NamedTuple):
    grid: Grid
    box: Grid


def _working_axes(grid: Grid) -> np.ndarray:
    return grid.upright_axes if grid.is_flat else np.eye(3)


def _read(case: Mapping[str, Any], percentiles: Sequence[float]) -> Scan:
    return Scan.from_volumes(load_scan(case["image"], case.get("label"), case.get("mask")), percentiles)


def fit_working_space(
    cohort: ScanCohort,
    spatial_size: Sequence[int] | None = None,
    spacing: Sequence[float] | None = None,
    percentiles: Sequence[float] = ROBUST_PERCENTILES,
    stages: str | Sequence[str] | None = None,
    similarity: str = "lncc",
    unfold: bool = True,
) -> WorkingSpace:
    """Check every file that training will read, and choose what the user left open.

    The grid holds the foreground of nearly all scans at their own resolution, or as near to it as 96 x 112 x 96
    voxels allow.
    """
    stages = parse_stages(stages or "affine,network")
    if "network" not in stages:
        raise InputError("training needs network among --stages")
    training = ([cohort.atlas] if cohort.atlas else []) + cohort.split("train")
    cases = training + cohort.split("validation")

    def survey(case: Case) -> _Survey:
        scan = _read(case, percentiles)
        return _Survey(scan.grid, scan.box)

    surveys = inspect_cases(cases, survey)
    flat = [case["image"] for case, found in zip(cases, surveys, strict=True) if found.grid.is_flat]
    if 0 < len(flat) < len(cases):
        raise InputError(f"{flat[0]} is a single slice, but other scans are volumes; train on one kind")
    size, step = _choose_grid(surveys[: len(training)], spatial_size, spacing, "affine" in stages)
    space = WorkingSpace(size, step, percentiles, stages, similarity, unfold)
    logger.info("Working grid: %s voxels of %s mm.", " x ".join(map(str, size)), " x ".join(f"{mm:.3g}" for mm in step))
    if "affine" not in stages:
        return space
    typical = np.argsort([found.box.mean_extent for found in surveys[: len(training)]])[len(training) // 2]
    reference = _read(cohort.atlas or training[typical], percentiles)
    return _with_template(space, reference, [] if cohort.atlas else training[:_TEMPLATE_SCANS])


def _choose_grid(surveys: Sequence[_Survey], size: Any, spacing: Any, aligned: bool) -> tuple[list[int], list[float]]:
    dims = 2 if surveys[0].grid.is_flat else 3
    if (size is not None and len(size) != dims) or (spacing is not None and len(spacing) not in (1, dims)):
        raise InputError(f"the scans are {dims}-D, so --spatial_size takes {dims} numbers, and --spacing one or {dims}")
    reach = [
        np.abs((box.corners - (box if aligned else grid).centre) @ _working_axes(grid)).max(0) for grid, box in surveys
    ]
    extent = 2 * (_AFFINE_MARGIN * np.median(reach, axis=0) if aligned else np.quantile(reach, 0.9, axis=0))[:dims]
    if spacing is None:
        native = np.median([grid.spacing[np.array(grid.shape) > 1].min() for grid, _ in surveys])
        needed = (extent.prod() / _MOST_VOXELS) ** (1 / dims) if size is None else (extent / size).max()
        spacing = max(native, needed)
    if size is None:
        size = _SIZE_MULTIPLE * np.maximum(np.ceil(extent / spacing / _SIZE_MULTIPLE - 0.25), 1)
    if np.prod(size, dtype=float) > 512**3:
        raise InputError(
            f"a working grid of {np.prod(size, dtype=float):.3g} voxels is past the limit of 512^3; raise --spacing"
        )
    return [int(voxels) for voxels in size], np.broadcast_to(spacing, dims).astype(float).tolist()


def _with_template(space: WorkingSpace, reference: Scan, cases: Sequence[Case]) -> WorkingSpace:
    """Add the coarse mean of the ``cases`` once they are aligned to the reference, or else the reference itself."""
    size = np.array((*space.spatial_size, 1)[:3])
    zoom = min(_TEMPLATE_SIDE * (4 - space.spatial_dims) / size.prod() ** (1 / space.spatial_dims), 1)
    shape = np.ceil(zoom * size).astype(int).tolist()
    space = replace(space, template=reference.on(space.centred_on(reference.box).resized(shape)).image[0, 0])
    images = inspect_cases(
        cases, lambda case: resize_image(to_batch(ToWorkingSpaced(space)(case)["image"]), shape, True)[0, 0]
    )
    return replace(space, template=torch.stack(images).mean(0)) if images else space
