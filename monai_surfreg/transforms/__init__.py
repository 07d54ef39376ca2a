"""Transforms in array and dictionary form, which compose with MONAI's own."""

from monai_surfreg.transforms.displacement import ApplyDisplacement, ApplyDisplacementd, SaveDisplacement, SaveDisplacementd
from monai_surfreg.transforms.flip import RandFlipPairsd
from monai_surfreg.transforms.jacobian import CountFolds, CountFoldsd, JacobianDeterminant, JacobianDeterminantd
from monai_surfreg.transforms.pairs import LoadPaird, SaveRegistrationd, ScoreRegistrationd
from monai_surfreg.transforms.surface_io import LoadSurface, LoadSurfaced, SaveSurface, SaveSurfaced
from monai_surfreg.transforms.sphere import ResampleSphere, ResampleSphered, MirrorHemisphere, MirrorHemisphered, AlignSphere, AlignSphered
from monai_surfreg.transforms.patches import ExtractIcospherePatches, ExtractIcospherePatchesd, MergeIcospherePatches, MergeIcospherePatchesd
from monai_surfreg.transforms.sphere_augmentation import RandRotateSphere, RandRotateSphered, RandWarpSphere, RandWarpSphered
from monai_surfreg.transforms.attention import SaveAttentiond

__all__ = ["SaveAttentiond", "RandRotateSphere", "RandRotateSphered", "RandWarpSphere", "RandWarpSphered", "ExtractIcospherePatches", "ExtractIcospherePatchesd", "MergeIcospherePatches", "MergeIcospherePatchesd", "ResampleSphere", "ResampleSphered", "MirrorHemisphere", "MirrorHemisphered", "AlignSphere", "AlignSphered", "LoadSurface", "LoadSurfaced", "SaveSurface", "SaveSurfaced", 'ApplyDisplacement', 'ApplyDisplacementd', 'CountFolds', 'CountFoldsd', 'JacobianDeterminant', 'JacobianDeterminantd', 'LoadPaird', 'RandFlipPairsd', 'SaveDisplacement', 'SaveDisplacementd', 'SaveRegistrationd', 'ScoreRegistrationd']
