"""Registering two scans in one call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from monai.data import MetaTensor

from monai_surfreg.errors import InputError
from monai_surfreg.inferers import RegistrationInferer, load_registration_model
from monai_surfreg.metrics.pair_report import score_pair
from monai_surfreg.transforms import LoadPaird, SaveRegistrationd

Volume = str | Path | MetaTensor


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
    moving: Volume,
    fixed: Volume,
    *,
    checkpoint: str | Path | None = None,
    stages: str | Sequence[str] | None = None,
    similarity: str | None = None,
    moving_label: Volume | None = None,
    fixed_label: Volume | None = None,
    moving_mask: Volume | None = None,
    fixed_mask: Volume | None = None,
    output_dir: str | Path | None = None,
    device: str | None = None,
    precision: str | None = None,
) -> Registration:
    """What ``inference.json`` does, for one pair of files or channel-first ``MetaTensor``s.

    The arguments are that config's options. Files are written only if ``output_dir`` is given, straight into it,
    and never over an earlier result.
    """
    if output_dir is not None and Path(output_dir, "warp.nii.gz").exists():
        raise InputError(f"{output_dir} already holds warp.nii.gz; choose a new output_dir")
    inferer = RegistrationInferer(load_registration_model(checkpoint), stages, similarity, device, precision)
    labels = {"moving_label": moving_label, "fixed_label": fixed_label}
    masks = {"moving_mask": moving_mask, "fixed_mask": fixed_mask}
    pair = inferer(LoadPaird()({"moving": moving, "fixed": fixed, **labels, **masks}))
    if output_dir is not None:
        SaveRegistrationd(output_dir)(pair)
    warped, warp, inverse_warp = (pair[key].cpu() for key in ("warped", "warp", "inverse_warp"))
    label = pair["warped_label"].cpu() if "warped_label" in pair else None
    return Registration(warped, warp, inverse_warp, label, score_pair(pair))
