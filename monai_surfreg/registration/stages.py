"""The stages of a registration, and the order in which they run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from monai_surfreg.errors import InputError

if TYPE_CHECKING:
    from monai_surfreg.geometry.volume.mapping import WorldMapping
    from monai_surfreg.registration.scan import Scan

STAGES = ("affine", "network", "refine")


class Stage(Protocol):
    """One step of a registration."""

    def __call__(self, moving: Scan, fixed: Scan, mapping: WorldMapping) -> WorldMapping:
        """Improve the ``mapping`` from the fixed world to the moving one."""


def parse_stages(stages: str | Sequence[str]) -> list[str]:
    """``"affine,refine"`` or a sequence of names, as a list in the order in which stages always run."""
    words = stages if isinstance(stages, list | tuple) else str(stages).split(",")
    names = {str(word).strip().lower() for word in words}
    if not names or not names <= set(STAGES):
        raise InputError(f"stages are some of {','.join(STAGES)}, with commas between them")
    return [stage for stage in STAGES if stage in names]
