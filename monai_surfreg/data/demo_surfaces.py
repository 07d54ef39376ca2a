"""The demo cohort of cortices, under the name that the manual and the tutorials use."""

from monai_surfreg.cohorts.demo_surfaces import write_demo_surfaces

__all__ = ["write_demo_surfaces"]
