"""Metrics, and the scores that the bundles report."""

from monai_surfreg.metrics.overlap import LabelDiceMetric
from monai_surfreg.metrics.regularity import FoldingMetric, LogJacobianStdMetric, NonDiffeomorphicVolumeMetric
from monai_surfreg.metrics.validation import PhenotypeScores, RegistrationScores
from monai_surfreg.reports.overlap import dice_per_label
from monai_surfreg.reports.pair_scores import summarise_pairs
from monai_surfreg.reports.surface_distance import hausdorff_per_label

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
