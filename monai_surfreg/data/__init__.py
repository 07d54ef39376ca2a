"""Readers and writers, manifests, sampling and the demo cohorts."""

from monai_surfreg.data.displacements import read_displacement, write_displacement
from monai_surfreg.data.loading import cache_cases, training_loader, validation_loader
from monai_surfreg.data.pairs import PairDataset, is_symmetric, next_of_another_person, select_pairs
from monai_surfreg.data.scan_cohort import ScanCohort
from monai_surfreg.data.surface_cohort import SurfaceCohort
from monai_surfreg.data.surfaces import read_surface, write_surface
from monai_surfreg.data.volumes import read_labels, read_volume, write_volume

__all__ = [
    "PairDataset",
    "ScanCohort",
    "SurfaceCohort",
    "cache_cases",
    "is_symmetric",
    "next_of_another_person",
    "read_displacement",
    "read_labels",
    "read_surface",
    "read_volume",
    "select_pairs",
    "training_loader",
    "validation_loader",
    "write_displacement",
    "write_surface",
    "write_volume",
]
