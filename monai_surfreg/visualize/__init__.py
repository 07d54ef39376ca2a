"""Pictures of results."""

from monai_surfreg.visualize.curves import plot_history
from monai_surfreg.visualize.qc import draw_qc

__all__ = ['draw_qc', 'plot_history']
