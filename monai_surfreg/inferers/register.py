"""Registering two scans in one call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monai.data import MetaTensor

from monai_surfreg.cohorts.scans import load_pair
from monai_surfreg.data.volumes import to_metatensor
from monai_surfreg.errors import InputError
from monai_surfreg.registration.pipeline import Pipeline, load_registration_model
from monai_surfreg.runtime.workers import allowed_threads

Image = str | Path | MetaTensor


@dataclass(frozen=True)
class Registration:
    """The result of :func:`register`, as channel-first ``MetaTensor``s on the CPU.

    Attributes:
        warped: the moving scan on the fixed grid, in its own units.
        warp: the whole transform, in voxels of the fixed grid, as ``ApplyDisplacement`` takes it.
        inverse_warp: its inverse, on the moving grid.
        warped_label: the moving label map on the fixed grid, if one was given.
        scores: folds and seconds, and Dice if both label maps were given.
    """

    warped: MetaTensor
    warp: MetaTensor
    inverse_warp: MetaTensor
    warped_label: MetaTensor | None
    scores: dict[str, float]


def register(
    moving: Image,
    fixed: Image,
    *,
    checkpoint: str | Path | None = None,
    stages: str | Sequence[str] | None = None,
    similarity: str | None = None,
    moving_label: Image | None = None,
    fixed_label: Image | None = None,
    moving_mask: Image | None = None,
    fixed_mask: Image | None = None,
    output_dir: str | Path | None = None,
    device: str | None = None,
    precision: str | None = None,
) -> Registration:
    """Register one scan to another, as ``surfreg register`` does.

    Each image is a file or a channel-first ``MetaTensor``.

    Args:
        moving: the scan to move.
        fixed: the scan to move it onto.
        checkpoint: a model file, which the ``network`` stage needs.
        stages: some of ``affine,network,refine``. By default the model's, or without one ``affine,refine``.
        similarity: ``"lncc"``, ``"mse"``, ``"mi"`` or ``"mind"``. By default the model's, or ``"lncc"``.
        moving_label: a label map to warp with the moving scan.
        fixed_label: with ``moving_label``, it gives the Dice score.
        moving_mask: positive where the moving scan is to be matched.
        fixed_mask: the same for the fixed scan.
        output_dir: a folder to write the results into. By default nothing is written.
        device: ``"cpu"``, ``"cuda"`` or ``"cuda:N"``; by default CUDA where there is one.
        precision: of the network, ``"bfloat16"`` or ``"float32"``; by default bfloat16 where that is native.

    Returns:
        The warped scan, the fields and the scores.

    Raises:
        InputError: for a bad file or argument, scans that cannot be aligned, or an ``output_dir`` with a result in it.
    """
    if output_dir is not None and Path(output_dir, "warp.nii.gz").exists():
        raise InputError(f"{output_dir} already holds warp.nii.gz; choose a new output_dir")
    labels = {"moving_label": moving_label, "fixed_label": fixed_label}
    masks = {"moving_mask": moving_mask, "fixed_mask": fixed_mask}
    with allowed_threads():
        pipeline = Pipeline(load_registration_model(checkpoint), stages, similarity, device, precision)
        result = pipeline.register(load_pair({"moving": moving, "fixed": fixed, **labels, **masks}))
        if output_dir is not None:
            result.save(Path(output_dir))
        volumes: dict[str, Any] = {name: to_metatensor(volume).cpu() for name, volume in result.volumes().items()}
        return Registration(warped_label=volumes.pop("warped_label", None), **volumes, scores=result.row())
