"""Registering one pair of scans, from their own grids to results on their own grids."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from monai.inferers import Inferer
from torch import Tensor, nn

from monai_surfreg.checkpoint import TrainedModel, load_model
from monai_surfreg.data.pairs import scan_keys
from monai_surfreg.data.scans import ROBUST_PERCENTILES, Scan
from monai_surfreg.data.volumes import from_batch
from monai_surfreg.devices import select_device
from monai_surfreg.errors import InputError
from monai_surfreg.geometry import compose_fields, gaussian_smooth, warp_image
from monai_surfreg.geometry.grids import Grid, squeeze_flat
from monai_surfreg.geometry.jacobian import remove_folds
from monai_surfreg.geometry.mapping import WorldMapping, centring_affine, lift_field
from monai_surfreg.inferers.affine import align_affine
from monai_surfreg.inferers.precision import AutocastInferer
from monai_surfreg.inferers.refine import AFTER_NETWORK, Refinement
from monai_surfreg.inferers.stages import parse_stages
from monai_surfreg.inferers.working_space import WorkingSpace
from monai_surfreg.transforms.displacement import ApplyDisplacement

_BROAD_VOXELS = 3.0


def load_registration_model(checkpoint: str | Path | None, diffeomorphic: bool = False) -> TrainedModel | None:
    """The registration model in that file, if one is given."""
    if checkpoint is None:
        return None
    model = load_model(checkpoint, diffeomorphic)
    if "spatial_size" not in model.preprocessing:
        raise InputError(f"{checkpoint} is not a registration model; train one with the symtrans bundle")
    return model


class RegistrationInferer(Inferer):
    """Runs the stages on a pair, and composes them so that the moving image is resampled once.

    Args:
        model: needed for the ``network`` stage.
        stages: some of ``affine,network,refine``. By default the model's, or without one ``affine,refine``.
        similarity: what ``affine`` and ``refine`` optimise. By default the model's, or without one ``lncc``.
        refinement: other settings for the ``refine`` stage.
    """

    def __init__(
        self,
        model: TrainedModel | None = None,
        stages: str | Sequence[str] | None = None,
        similarity: str | None = None,
        device: str | torch.device | None = None,
        precision: str | None = None,
        refinement: Refinement | None = None,
    ) -> None:
        self.device, self.forward = select_device(device), AutocastInferer(precision)
        self.network = None if model is None else model.network.to(self.device).eval()
        self.space = None if model is None else WorkingSpace(**model.preprocessing)
        self.stages = parse_stages(stages or (self.space.stages if self.space else "affine,refine"))
        self.refinement = refinement or (AFTER_NETWORK if "network" in self.stages else Refinement())
        self.similarity = similarity or (self.space.similarity if self.space else "lncc")
        self.space = self.space and replace(self.space, similarity=self.similarity)
        if "network" in self.stages and model is None:
            raise InputError("the network stage needs a model; give --checkpoint, or use --stages affine,refine")

    def __call__(self, inputs: Any, network: Any = None, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Add ``warp``, ``inverse_warp``, ``warped``, ``warped_label`` and ``seconds`` to what ``LoadPaird`` gives."""
        started = time.perf_counter()
        moving, fixed = self.scans(inputs)
        mapping = self.find_mapping(moving, fixed, network)
        results = {
            "warp": _field_like(mapping, fixed.grid, inputs["fixed"]),
            "inverse_warp": _field_like(mapping.inverse(), moving.grid, inputs["moving"]),
        }
        for key, name, mode in (("moving", "warped", "linear"), ("moving_label", "warped_label", "nearest")):
            if key in inputs:
                results[name] = ApplyDisplacement(mode)(inputs[key], results["warp"])
        return {**inputs, **results, "seconds": time.perf_counter() - started}

    def scans(self, pair: Mapping[str, Any]) -> tuple[Scan, Scan]:
        """The moving and the fixed scan of a loaded pair."""
        percentiles = self.space.percentiles if self.space else ROBUST_PERCENTILES
        moving, fixed = (
            Scan.from_volumes(
                {key: pair[name] for key, name in scan_keys(role).items() if name in pair}, percentiles, self.device
            )
            for role in ("moving", "fixed")
        )
        if moving.grid.is_flat != fixed.grid.is_flat:
            raise InputError(
                f"a slice and a volume cannot be registered: the shapes are {moving.grid.shape} and {fixed.grid.shape}"
            )
        return moving, fixed

    @torch.no_grad()
    def find_mapping(self, moving: Scan, fixed: Scan, network: nn.Module | None = None) -> WorldMapping:
        """The map from the fixed world to the moving one."""
        align = "affine" in self.stages
        if self.space is not None and "network" in self.stages:
            moving_grid, grid = self.space.place_pair(moving, fixed, align)
            pair = squeeze_flat(torch.cat([moving.on(moving_grid).image, fixed.on(grid).image], 1))
            predict = partial(self.forward, network=network or self.network)  # type: ignore[arg-type]
            field = predict_twice(pair, predict) if self.space.second_pass else predict(pair)
            field = lift_field(remove_folds(field) if self.space.unfold else field)
            mapping = WorldMapping(moving_grid.affine @ np.linalg.inv(grid.affine), grid, field)
        else:
            affine = align_affine(moving, fixed, self.similarity) if align else centring_affine(moving.grid, fixed.grid)
            mapping = WorldMapping(affine, fixed.grid)
        return self.refinement(moving, fixed, mapping, self.similarity) if "refine" in self.stages else mapping


def predict_twice(pair: Tensor, predict: Callable[[Tensor], Tensor]) -> Tensor:
    """The mean of a predicted field and of a second one, which starts from the broad part of the first.

    Going on from the whole field would sharpen its edges twice, until they fold. The second look is shifted by a
    voxel, so that the errors of strided layers partly cancel.
    """
    field = predict(pair)
    dims, broad = field.shape[1], gaussian_smooth(field, _BROAD_VOXELS)
    again = F.pad(torch.cat([warp_image(pair[:, :1], broad), pair[:, 1:]], 1), (1, 0) * dims, mode="replicate")
    return (field + compose_fields(broad, F.pad(predict(again), (-1, 0) * dims))) / 2


def _field_like(mapping: WorldMapping, grid: Grid, image: Tensor) -> Tensor:
    return from_batch(mapping.field_on(grid)[:, : image.ndim - 1], image)
