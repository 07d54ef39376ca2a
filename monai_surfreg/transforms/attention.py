"""Saving attention maps, for each case and as group means."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from monai.transforms import Transform
from torch import Tensor

from monai_surfreg.cohorts.manifests import Case, id_to_filename
from monai_surfreg.geometry.sphere.barycentric import resample_sphere
from monai_surfreg.io.meshes import get_sphere
from monai_surfreg.io.surface_formats import read_maps
from monai_surfreg.io.surfaces import write_surface
from monai_surfreg.visualize.surface_maps import plot_surface_maps


def _save(attention: Tensor, case: Mapping[str, Any], folder: Path, stem: str) -> None:
    names = ["all heads", *(f"head {number}" for number in range(1, len(attention)))]
    write_surface(folder / f"{stem}.shape.gii", attention, names, case["hemisphere"])
    plot_surface_maps(attention, names, case["sphere"], case["hemisphere"], folder / f"{stem}.png", case.get("surface"))


class SaveAttentiond(Transform):
    """Writes a case's ``attention``, if it has any, as ``attention.shape.gii`` and ``attention.png``.

    Args:
        output_dir: the files go into ``<output_dir>/<id>/``.
    """

    def __init__(self, output_dir: str | Path) -> None:
        self.output_dir = Path(output_dir)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        """Save the maps of a case that ``PhenotypeInferer`` gave, and pass the case on."""
        if "attention" in data:
            _save(data["attention"], data, self.output_dir / id_to_filename(data["id"]), "attention")
        return dict(data)

    def save_group_means(self, cases: Sequence[Case]) -> None:
        """Write the mean of the saved maps of each hemisphere, overall and by ``group``, on its first case's mesh.

        Args:
            cases: those of the run. Any without saved maps are left out.
        """
        groups = defaultdict(list)
        for case in cases:
            if (path := self.output_dir / id_to_filename(case["id"]) / "attention.shape.gii").exists():
                groups[f"mean_attention_{case['hemisphere']}"].append((case, path))
                if "group" in case:
                    groups[f"mean_attention_{id_to_filename(case['group'])}_{case['hemisphere']}"].append((case, path))
        for stem, members in groups.items():
            first, total, count = members[0][0], torch.zeros(()), torch.zeros(())
            for case, path in members:
                values = resample_sphere(
                    torch.from_numpy(read_maps(path).values), get_sphere(case["sphere"]), get_sphere(first["sphere"])
                )
                total, count = total + values.nan_to_num(0), count + ~values.isnan()
            _save(total / count, first, self.output_dir, stem)
