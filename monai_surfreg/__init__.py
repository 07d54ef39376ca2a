"""MONAI extensions for neuroimaging: SymTrans registers volumes, and SiT predicts phenotypes from cortical surfaces."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from monai_surfreg.inferers.register import Registration, register

__all__ = ["Registration", "register"]
__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    # Imported on first use: they need MONAI, which takes seconds to import, and the surfreg command does not.
    if name in __all__:
        return getattr(importlib.import_module("monai_surfreg.inferers.register"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
