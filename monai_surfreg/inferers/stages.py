"""The stages of a registration."""

from __future__ import annotations

from collections.abc import Sequence

from monai_surfreg.errors import InputError

STAGES = ("affine", "network", "refine")


def parse_stages(stages: str | Sequence[str]) -> list[str]:
    """``"affine,refine"`` or a sequence of names, as a list in the order in which stages always run."""
    words = stages if isinstance(stages, list | tuple) else str(stages).split(",")
    names = {str(word).strip().lower() for word in words}
    if not names or not names <= set(STAGES):
        raise InputError(f"stages are some of {','.join(STAGES)}, with commas between them")
    return [stage for stage in STAGES if stage in names]
