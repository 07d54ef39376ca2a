"""Predicting a hemisphere's phenotype, and where the network looked."""

from __future__ import annotations

from typing import Any

import torch

from monai_surfreg.cohorts.manifests import Case
from monai_surfreg.cortex.model import load_surface_model
from monai_surfreg.devices import autocast, select_device
from monai_surfreg.errors import InputError
from monai_surfreg.geometry.sphere.barycentric import resample_sphere
from monai_surfreg.geometry.sphere.icosphere import icosphere
from monai_surfreg.geometry.sphere.patches import merge_patches
from monai_surfreg.io.meshes import get_sphere
from monai_surfreg.networks.rollout import attention_rollout
from monai_surfreg.reports.predictions import prediction_row


class PhenotypePredictor:
    """Takes a case from its files to its ``row`` of predictions and, if asked, its ``attention`` on its own mesh.

    Args:
        checkpoint: a model file from the sit bundle.
        attention: also compute attention maps.
        device: ``"cpu"``, ``"cuda"`` or ``"cuda:N"``; by default CUDA where there is one.
        precision: ``"bfloat16"`` or ``"float32"``; by default bfloat16 where that is native.

    Raises:
        InputError: for a bad model file or device, or ``attention`` with a model of pre-cut arrays.
    """

    def __init__(
        self, checkpoint: str | None, attention: bool = False, device: str | None = None, precision: str | None = None
    ) -> None:
        self.network, self.preprocessing = load_surface_model(checkpoint)
        self.space, self.phenotypes = self.preprocessing.space, self.preprocessing.phenotypes
        self.attention, self.device, self.precision = attention, select_device(device), precision
        self.network.to(self.device)
        if attention and self.space.is_precut:
            raise InputError("--attention needs a model trained on surface files; pre-cut arrays have no mesh")

    @torch.no_grad()
    def predict(self, case: Case, network: Any = None) -> dict[str, Any]:
        """Predict for one hemisphere.

        Args:
            case: of a ``SurfaceCohort``.
            network: used instead of the model's own.

        Returns:
            The case with its ``row`` and, if asked for, ``(1 + heads, V)`` ``attention``: the mean, then each head.

        Raises:
            InputError: if its files cannot be read, or are unlike the training data.
        """
        network = network or self.network
        values, matrix = self.space.orient(case)
        self.space.check_resemblance(values)
        patches = self.space.to_patches(self.space.normalise(values, case["hemisphere"]))[None].to(self.device)
        confounds = [value[None].to(self.device) for value in self.phenotypes.encode(case, with_targets=False).values()]
        with autocast(self.device, self.precision):
            output = network(patches, *confounds)
        prediction = self.phenotypes.decode(output)[0].tolist()
        result = {**case, "row": prediction_row(case, prediction, self.phenotypes)}
        if self.attention:
            by_patch = attention_rollout(network, patches, *confounds)[0].cpu()
            on_icosphere = merge_patches(by_patch[..., None].expand(-1, *self.space.patch_shape))
            attention = resample_sphere(on_icosphere, icosphere(), get_sphere(case["sphere"]), matrix.T)
            result["attention"] = attention.masked_fill(self.space.read(case).isnan().all(0), torch.nan)
        return result
