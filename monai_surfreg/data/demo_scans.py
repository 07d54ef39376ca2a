"""The demo cohort of brains, under the name that the manual and the tutorials use."""

from monai_surfreg.cohorts.demo_scans import write_demo_scans

__all__ = ["write_demo_scans"]
