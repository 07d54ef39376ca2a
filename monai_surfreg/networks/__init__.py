"""The networks."""

from monai_surfreg.networks.architectures import build_network
from monai_surfreg.networks.cemsa import CEMSA, CEMSABlock
from monai_surfreg.networks.symtrans import SymTrans
from monai_surfreg.networks.voxelmorph import VoxelMorphBaseline

__all__ = ['CEMSA', 'CEMSABlock', 'SymTrans', 'VoxelMorphBaseline', 'build_network']
