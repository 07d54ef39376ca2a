"""The bundles' configs, which are installed as ``monai_surfreg.bundles``."""

from __future__ import annotations

from pathlib import Path

BUNDLES = ("symtrans", "sit")


def bundle_path(name: str) -> Path:
    """The folder with the configs of ``"symtrans"`` or ``"sit"``."""
    if name not in BUNDLES:
        raise ValueError(f"the bundles are {' and '.join(BUNDLES)}, not {name}")
    return Path(__file__).with_name(name)
