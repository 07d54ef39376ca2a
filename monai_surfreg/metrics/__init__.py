"""Metrics, and the scores that the bundles report."""

from monai_surfreg.metrics.overlap import LabelDiceMetric, dice_per_label
from monai_surfreg.metrics.pair_report import summarise_pairs
from monai_surfreg.metrics.phenotype_report import PhenotypeScores
from monai_surfreg.metrics.regularity import FoldingMetric
from monai_surfreg.metrics.validation import RegistrationScores

__all__ = [
    "FoldingMetric",
    "LabelDiceMetric",
    "PhenotypeScores",
    "RegistrationScores",
    "dice_per_label",
    "summarise_pairs",
]
