"""Predicting phenotypes, as a MONAI inferer."""

from __future__ import annotations

from typing import Any

from monai.inferers import Inferer

from monai_surfreg.cortex.predictor import PhenotypePredictor


class PhenotypeInferer(PhenotypePredictor, Inferer):
    """Takes a hemisphere from its files to its prediction. The arguments are those of :class:`PhenotypePredictor`."""

    def __call__(self, inputs: Any, network: Any = None, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """See :meth:`PhenotypePredictor.predict`."""
        return self.predict(inputs, network)
