"""Registration as a MONAI inferer."""

from __future__ import annotations

from typing import Any

from monai.inferers import Inferer

from monai_surfreg.cohorts.scans import load_pair
from monai_surfreg.data.volumes import to_metatensor
from monai_surfreg.registration.pipeline import Pipeline


class RegistrationInferer(Pipeline, Inferer):
    """Registers a pair of ``MetaTensor``s. The arguments are those of :class:`Pipeline`."""

    def __call__(self, inputs: Any, network: Any = None, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Register one pair.

        Args:
            inputs: what ``LoadPaird`` gives.
            network: used instead of the model's own.
            args: ignored.
            kwargs: ignored.

        Returns:
            The inputs with the ``registration`` (a :class:`RegisteredPair`), and its ``warp``, ``inverse_warp``,
            ``warped`` and perhaps ``warped_label`` as ``MetaTensor``s. A pair that failed has none of those.
        """
        result = self.register(load_pair(inputs), network)
        return {
            **inputs,
            **{name: to_metatensor(volume) for name, volume in result.volumes().items()},
            "registration": result,
        }
