"""Loading a pair of scans, and scoring and saving its registration."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from monai.transforms import Transform

from monai_surfreg.data.displacements import write_displacement
from monai_surfreg.data.manifests import id_to_filename
from monai_surfreg.data.pairs import scan_keys
from monai_surfreg.data.scans import load_scan
from monai_surfreg.data.volumes import write_volume
from monai_surfreg.metrics.pair_report import score_pair
from monai_surfreg.visualize.qc import draw_qc


class LoadPaird(Transform):
    """Reads and checks ``moving`` and ``fixed``, and whichever of their ``_label`` and ``_mask`` keys a pair has."""

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        """Replace the paths by ``MetaTensor``s."""
        pair = {key: value for key, value in data.items() if value is not None}
        for names in map(scan_keys, ("moving", "fixed")):
            volumes = load_scan(pair[names["image"]], pair.get(names["label"]), pair.get(names["mask"]))
            pair |= {names[key]: volume for key, volume in volumes.items()}
        return pair


class ScoreRegistrationd(Transform):
    """Adds a registered pair's ``row`` of results; with ``detailed``, all that evaluation reports."""

    def __init__(self, detailed: bool = False) -> None:
        self.detailed = detailed

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        """Score what ``RegistrationInferer`` gives."""
        return {**data, "row": score_pair(data, self.detailed)}


class SaveRegistrationd(Transform):
    """Writes a registered pair's images, fields and QC picture into ``<output_dir>/<id>/``."""

    def __init__(self, output_dir: str | Path) -> None:
        self.output_dir = Path(output_dir).absolute()  # ITK changes the working directory while another pair loads it

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        """Save what ``RegistrationInferer`` gives."""
        folder = self.output_dir / id_to_filename(data.get("id", ""))
        writers = {
            "warp": write_displacement,
            "inverse_warp": write_displacement,
            "warped": write_volume,
            "warped_label": write_volume,
        }
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # compression and drawing each use one core
            jobs = [
                pool.submit(write, folder / f"{key}.nii.gz", data[key]) for key, write in writers.items() if key in data
            ]
            jobs.append(
                pool.submit(draw_qc, data["moving"], data["fixed"], data["warped"], data["warp"], folder / "qc.png")
            )
        for job in jobs:
            job.result()
        return dict(data)
