"""The losses. All of them compute in float32, whatever the autocast."""

from monai_surfreg.losses.correlation import LocalCorrelationLoss
from monai_surfreg.losses.overlap import WarpedDiceLoss
from monai_surfreg.losses.registration import RegistrationLoss
from monai_surfreg.losses.regularity import FoldingLoss, GradientLoss

__all__ = ['FoldingLoss', 'GradientLoss', 'LocalCorrelationLoss', 'RegistrationLoss', 'WarpedDiceLoss']
