"""Pictures of results."""

from monai_surfreg.visualize.curves import plot_history
from monai_surfreg.visualize.qc import draw_qc
from monai_surfreg.visualize.surface_maps import plot_surface_maps

__all__ = ["draw_qc", "plot_history", "plot_surface_maps"]
