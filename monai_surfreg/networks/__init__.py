"""The networks."""

from monai_surfreg.networks.architectures import build_network
from monai_surfreg.networks.cemsa import CEMSA, CEMSABlock
from monai_surfreg.networks.masked_patches import MaskedPatchPredictor
from monai_surfreg.networks.pyramid import PyramidSymTrans
from monai_surfreg.networks.rollout import attention_rollout
from monai_surfreg.networks.sit import SiT
from monai_surfreg.networks.symtrans import SymTrans
from monai_surfreg.networks.voxelmorph import VoxelMorphBaseline

__all__ = [
    "CEMSA",
    "CEMSABlock",
    "MaskedPatchPredictor",
    "PyramidSymTrans",
    "SiT",
    "SymTrans",
    "VoxelMorphBaseline",
    "attention_rollout",
    "build_network",
]
