"""MONAI extensions for neuroimaging: SymTrans registers volumes, and SiT predicts phenotypes from cortical surfaces."""

__version__ = "0.1.0"
