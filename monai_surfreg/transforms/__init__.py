"""Transforms in array and dictionary form, which compose with MONAI's own."""

from monai_surfreg.transforms.displacement import ApplyDisplacement, ApplyDisplacementd, SaveDisplacement, SaveDisplacementd
from monai_surfreg.transforms.flip import RandFlipPairsd
from monai_surfreg.transforms.jacobian import CountFolds, CountFoldsd, JacobianDeterminant, JacobianDeterminantd
from monai_surfreg.transforms.pairs import LoadPaird, SaveRegistrationd, ScoreRegistrationd

__all__ = ['ApplyDisplacement', 'ApplyDisplacementd', 'CountFolds', 'CountFoldsd', 'JacobianDeterminant', 'JacobianDeterminantd', 'LoadPaird', 'RandFlipPairsd', 'SaveDisplacement', 'SaveDisplacementd', 'SaveRegistrationd', 'ScoreRegistrationd']
