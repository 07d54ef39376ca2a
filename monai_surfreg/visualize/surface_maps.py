"""Maps on a hemisphere, drawn through nilearn."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from monai_surfreg.errors import InputError
from monai_surfreg.geometry.sphere.barycentric import resample_sphere
from monai_surfreg.geometry.sphere.icosphere import icosphere
from monai_surfreg.io.meshes import get_sphere, read_mesh
from monai_surfreg.runtime.files import atomic_path

_DRAWN_LEVEL = 4  # the icosphere that is drawn: matplotlib would take many seconds to sort a full mesh's triangles
_VIEWS = ("lateral", "medial")


def plot_surface_maps(
    values: Tensor,
    names: Sequence[str],
    sphere: str | Path,
    hemisphere: str,
    path: str | Path,
    surface: str | Path | None = None,
) -> None:
    """Draw maps in lateral and medial view, on one colour scale.

    Args:
        values: ``(C, V)``.
        names: a title for each map.
        sphere: their spherical mesh.
        hemisphere: ``"left"`` or ``"right"``.
        path: the picture to write.
        surface: an anatomical or inflated mesh of the same vertices to draw on. By default the sphere.

    Raises:
        InputError: if a mesh cannot be read, or the two differ in their vertices.
    """
    from matplotlib.cm import ScalarMappable  # noqa: PLC0415 - slow to import
    from matplotlib.colors import Normalize  # noqa: PLC0415 - slow to import
    from matplotlib.figure import Figure  # noqa: PLC0415 - slow to import
    from nilearn.plotting import plot_surf  # noqa: PLC0415 - slow to import

    source, drawn = get_sphere(sphere), icosphere(_DRAWN_LEVEL)
    coordinates = source.vertices if surface is None else read_mesh(surface)[0]
    if len(coordinates) != len(source.vertices):
        raise InputError(
            f"{surface} has {len(coordinates):,} vertices, but the sphere {sphere} has {len(source.vertices):,}"
        )
    mesh = resample_sphere(torch.from_numpy(coordinates.T), source, drawn).numpy().T, drawn.faces
    reach = np.abs(mesh[0] - mesh[0].mean(0)).max()
    maps = resample_sphere(values, source, drawn).numpy()
    low, high = np.nanpercentile(maps, (1, 99.5)) + np.array([0, 1e-6])
    figure = Figure(figsize=(2.6 * len(maps) + 0.8, 4.6))
    figure.subplots_adjust(0, 0, 1 - 0.8 / figure.get_figwidth(), 0.94, 0, 0)
    panels = figure.subplots(len(_VIEWS), len(maps), squeeze=False, subplot_kw={"projection": "3d"})
    for (row, column), axes in np.ndenumerate(panels):
        plot_surf(
            mesh,
            maps[column].clip(low, high),
            hemi=hemisphere,
            view=_VIEWS[row],
            cmap="viridis",
            vmin=low,
            vmax=high,
            colorbar=False,
            axes=axes,
            figure=figure,
        )
        axes.set(**dict.fromkeys(("xlim", "ylim", "zlim"), (-reach, reach)))
        axes.set_box_aspect((1, 1, 1), zoom=1.35 if surface is None else 1.7)
        if column == 0:
            axes.text2D(0.02, 0.02, _VIEWS[row], transform=axes.transAxes)
        if row == 0:
            axes.set_title(names[column], parse_math=False, y=0.98)
    figure.colorbar(
        ScalarMappable(Normalize(low, high), "viridis"),
        figure.add_axes((1 - 0.75 / figure.get_figwidth(), 0.2, 0.012, 0.6)),
    )
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=90)
