"""Writing a manifest, under the name that the manual and the tutorials use."""

from monai_surfreg.io.tables import write_table

__all__ = ["write_table"]
