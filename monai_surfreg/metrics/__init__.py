"""Metrics, and the scores that the bundles report."""

from monai_surfreg.metrics.overlap import LabelDiceMetric, dice_per_label
from monai_surfreg.metrics.pair_report import summarise_pairs
from monai_surfreg.metrics.phenotype_report import PhenotypeScores
from monai_surfreg.metrics.regularity import FoldingMetric, LogJacobianStdMetric, NonDiffeomorphicVolumeMetric
from monai_surfreg.metrics.surface_distance import hausdorff_per_label
from monai_surfreg.metrics.validation import RegistrationScores

__all__ = [
    "FoldingMetric",
    "LabelDiceMetric",
    "LogJacobianStdMetric",
    "NonDiffeomorphicVolumeMetric",
    "PhenotypeScores",
    "RegistrationScores",
    "dice_per_label",
    "hausdorff_per_label",
    "summarise_pairs",
]
