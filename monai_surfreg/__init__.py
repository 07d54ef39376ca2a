"""MONAI extensions for neuroimaging: SymTrans registers volumes, and SiT predicts phenotypes from cortical surfaces."""

from monai_surfreg.registration import Registration, register

__all__ = ["Registration", "register"]
__version__ = "0.1.0"
