"""Choosing the stages of a registration, and running them on a pair."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from monai_surfreg.checkpoint import TrainedModel, load_model
from monai_surfreg.cohorts.pairs import scan_keys
from monai_surfreg.devices import select_device
from monai_surfreg.errors import InputError
from monai_surfreg.geometry.volume.mapping import WorldMapping, centring_affine
from monai_surfreg.registration.linear import LinearStage
from monai_surfreg.registration.network import NetworkStage, Placement
from monai_surfreg.registration.refine import AFTER_NETWORK, Refinement
from monai_surfreg.registration.result import RegisteredPair
from monai_surfreg.registration.scan import ROBUST_PERCENTILES, Scan
from monai_surfreg.registration.stages import Stage, parse_stages
from monai_surfreg.registration.working_space import WorkingSpace


def load_registration_model(checkpoint: str | Path | None, diffeomorphic: bool = False) -> TrainedModel | None:
    """Read a registration model.

    Args:
        checkpoint: its file, or None for no model.
        diffeomorphic: whether a file from the SymTrans authors' code predicts velocities. Ours record that.

    Raises:
        InputError: if the file holds no registration model with its preprocessing.
    """
    if checkpoint is None:
        return None
    model = load_model(checkpoint, diffeomorphic)
    model.check_task(checkpoint, "registration")
    if not model.preprocessing:
        raise InputError(f"{checkpoint} records no preprocessing; give a model that train.json wrote")
    return model


class Pipeline:
    """Runs the stages on a pair. Each hands its mapping to the next, so the moving scan is resampled only once.

    Args:
        model: needed for the ``network`` stage.
        stages: some of ``affine,network,refine``. By default the model's, or without one ``affine,refine``.
        similarity: what ``affine`` and ``refine`` optimise. By default the model's, or without one ``lncc``.
        device: by default CUDA where there is one.
        precision: of the network; by default bfloat16 where the hardware does it natively.

    Raises:
        InputError: for an unknown stage or device, or the network stage without a model.
    """

    def __init__(
        self,
        model: TrainedModel | None = None,
        stages: str | Sequence[str] | None = None,
        similarity: str | None = None,
        device: str | torch.device | None = None,
        precision: str | None = None,
    ) -> None:
        self.device, self.precision = select_device(device), precision
        self.network: nn.Module | None = None if model is None else model.network.to(self.device).eval()
        self.space = None if model is None else WorkingSpace(**model.preprocessing)
        self.stages = parse_stages(stages or (self.space.stages if self.space else "affine,refine"))
        self.similarity = similarity or (self.space.similarity if self.space else "lncc")
        self.refinement = replace(
            AFTER_NETWORK if "network" in self.stages else Refinement(), similarity=self.similarity
        )
        if "network" in self.stages and model is None:
            raise InputError("the network stage needs a model; give --checkpoint, or use --stages affine,refine")

    def register(self, pair: Mapping[str, Any], network: nn.Module | None = None) -> RegisteredPair:
        """Register a pair.

        Args:
            pair: what :func:`load_pair` gives.
            network: used instead of the model's own.

        Raises:
            InputError: if the scans cannot be registered.
        """
        started = time.perf_counter()
        mapping = self.find_mapping(*self.scans(pair), network)
        return RegisteredPair(pair, mapping, time.perf_counter() - started)

    def scans(self, pair: Mapping[str, Any]) -> tuple[Scan, Scan]:
        """The moving and the fixed scan of a loaded pair, on the device."""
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
        mapping = WorldMapping(centring_affine(moving.grid, fixed.grid), fixed.grid)
        for stage in self._steps(self.network if network is None else network):
            mapping = stage(moving, fixed, mapping)
        return mapping

    def _steps(self, network: nn.Module | None) -> Iterator[Stage]:
        if network is not None and self.space is not None and "network" in self.stages:
            space = replace(self.space, similarity=self.similarity)
            yield Placement(space, align="affine" in self.stages)
            yield NetworkStage(network, space, self.precision)
        elif "affine" in self.stages:
            yield LinearStage(self.similarity)
        if "refine" in self.stages:
            yield self.refinement
