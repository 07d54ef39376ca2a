"""Predicting a hemisphere's phenotype, and where the network looked."""

from __future__ import annotations

from typing import Any

import torch
from monai.inferers import Inferer

from monai_surfreg.data.meshes import get_sphere
from monai_surfreg.devices import select_device
from monai_surfreg.errors import InputError
from monai_surfreg.geometry.barycentric import resample_sphere
from monai_surfreg.geometry.icosphere import icosphere
from monai_surfreg.geometry.patches import merge_patches
from monai_surfreg.inferers.precision import AutocastInferer
from monai_surfreg.inferers.surface_model import load_surface_model
from monai_surfreg.metrics.phenotype_report import prediction_row
from monai_surfreg.networks.rollout import attention_rollout


class PhenotypeInferer(Inferer):
    """Takes a case from its files to its ``row`` of predictions and, if asked, its ``attention`` on its own mesh.

    Args:
        checkpoint: a model file from the sit bundle.
    """

    def __init__(
        self, checkpoint: str | None, attention: bool = False, device: str | None = None, precision: str | None = None
    ) -> None:
        self.network, self.preprocessing = load_surface_model(checkpoint)
        self.space, self.phenotypes = self.preprocessing.space, self.preprocessing.phenotypes
        self.attention, self.device, self.forward = attention, select_device(device), AutocastInferer(precision)
        self.network.to(self.device)
        if attention and self.space.is_precut:
            raise InputError("--attention needs a model trained on surface files; pre-cut arrays have no mesh")

    @torch.no_grad()
    def __call__(self, inputs: Any, network: Any = None, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """One case of a ``SurfaceCohort``."""
        network = network or self.network
        values, matrix = self.space.orient(inputs)
        self.space.check_resemblance(values)
        patches = self.space.to_patches(self.space.normalise(values, inputs["hemisphere"]))[None].to(self.device)
        confounds = [
            value[None].to(self.device) for value in self.phenotypes.encode(inputs, with_targets=False).values()
        ]
        prediction = self.phenotypes.decode(self.forward(patches, network, *confounds))[0].tolist()
        result = {**inputs, "row": prediction_row(inputs, prediction, self.phenotypes)}
        if self.attention:
            by_patch = attention_rollout(network, patches, *confounds)[0].cpu()
            on_icosphere = merge_patches(by_patch[..., None].expand(-1, *self.space.patch_shape))
            attention = resample_sphere(on_icosphere, icosphere(), get_sphere(inputs["sphere"]), matrix.T)
            result["attention"] = attention.masked_fill(self.space.read(inputs).isnan().all(0), torch.nan)
        return result
