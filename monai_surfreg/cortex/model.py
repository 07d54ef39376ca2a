"""Putting together a SiT, its preprocessing and its targets, for a cohort or from a model file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from torch import Tensor

from monai_surfreg.checkpoint import load_model
from monai_surfreg.cohorts.manifests import Case, inspect_cases
from monai_surfreg.cohorts.phenotypes import Phenotypes, fit_phenotypes
from monai_surfreg.cohorts.surface_cohort import SurfaceCohort
from monai_surfreg.cortex.surface_space import SurfaceSpace
from monai_surfreg.cortex.surface_space_fitting import fit_surface_space
from monai_surfreg.errors import InputError, raise_problems
from monai_surfreg.networks import SiT
from monai_surfreg.pretrained import load_pretrained, pretrained_model


@dataclass(frozen=True)
class SurfacePreprocessing:
    """Takes a case from its files to the tensors that a SiT trains on.

    Attributes:
        space: orients and normalises the maps.
        phenotypes: encodes the targets and confounds.
    """

    space: SurfaceSpace
    phenotypes: Phenotypes

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> SurfacePreprocessing:
        """Rebuild the preprocessing from its :attr:`settings`, as a model file keeps them."""
        return cls(
            SurfaceSpace(**{field.name: settings[field.name] for field in fields(SurfaceSpace)}),
            Phenotypes(**settings["phenotypes"]),
        )

    @property
    def settings(self) -> dict[str, Any]:
        """What a model file keeps."""
        return self.space.settings | {"phenotypes": self.phenotypes.settings}

    def __call__(self, data: Case) -> dict[str, Tensor]:
        """Read and preprocess a case.

        Args:
            data: a case of a ``SurfaceCohort``.

        Returns:
            ``surface``, as ``(C, V)`` z-scores on ico6 or as pre-cut patches, and what ``Phenotypes.encode`` gives.

        Raises:
            InputError: if its files cannot be read, or do not fit the space.
        """
        return {
            "surface": self.space.normalise(self.space.orient(data)[0], data["hemisphere"]),
            **self.phenotypes.encode(data),
        }

    def select(self, cohort: SurfaceCohort, split: str | None, need_targets: bool) -> list[Case]:
        """Select the cases to evaluate or predict.

        Args:
            cohort: all the cases.
            split: as for ``select_split``.
            need_targets: whether they must have targets, beside the confounds.

        Returns:
            The cases of that split.

        Raises:
            InputError: if there are none, or they lack a value that the model needs.
        """
        cases = cohort.split(split)
        raise_problems(self.phenotypes.problems(cases, need_targets))
        return cases


def fit_surface_preprocessing(
    cohort: SurfaceCohort,
    task: str | None = None,
    standardize_targets: bool = True,
    pretrained: str | None = None,
    **options: Any,
) -> SurfacePreprocessing:
    """Fit on the training split. An encoder that was pretrained on surfaces keeps the space that it knows.

    Args:
        cohort: the training and validation cases.
        task: ``"regression"`` or ``"classification"``; None for pretraining, which has no targets.
        standardize_targets: regress z-scores of the targets.
        pretrained: the weights that training starts from, as for :func:`build_sit`.
        options: those of :func:`fit_surface_space`.

    Returns:
        The fitted preprocessing.

    Raises:
        InputError: with the problems of all the cases, or for options that differ from the pretrained model's.
    """
    train, validation = cohort.split("train"), cohort.split("validation")
    phenotypes = fit_phenotypes(train, validation, task, standardize_targets) if task else Phenotypes()
    if (model := pretrained_model(pretrained)) is None:
        return SurfacePreprocessing(fit_surface_space(train, validation, **options), phenotypes)
    space = SurfacePreprocessing.from_settings(model.preprocessing).space
    for name in ("patch_level", "align"):
        if not space.is_precut and options.get(name, getattr(space, name)) != getattr(space, name):
            raise InputError(f"{pretrained} was trained with --{name} {getattr(space, name)}; give the same here")
    inspect_cases([*train, *validation], lambda case: space.check_resemblance(space.orient(case)[0]))
    return SurfacePreprocessing(space, phenotypes)


def build_sit(
    preprocessing: SurfacePreprocessing, pretrained: str | None = None, freeze_encoder: bool = False, **arguments: Any
) -> SiT:
    """Build a SiT whose inputs and outputs fit the data.

    Args:
        preprocessing: gives the channels, patches, targets and confounds.
        pretrained: a model file, a file of DeiT weights, or ``"imagenet"``.
        freeze_encoder: keep the pretrained encoder's weights fixed.
        arguments: further ones for :class:`SiT`.

    Returns:
        The network.

    Raises:
        InputError: for weights that do not fit, or ``freeze_encoder`` without ``pretrained``.
    """
    if freeze_encoder and pretrained is None:
        raise InputError("--freeze_encoder needs --pretrained, or the encoder would stay random")
    space, phenotypes = preprocessing.space, preprocessing.phenotypes
    num_patches, patch_vertices = space.patch_shape
    outputs = len(phenotypes.classes or phenotypes.targets) or 1
    network = SiT(
        len(space.channels),
        outputs,
        num_patches=num_patches,
        patch_vertices=patch_vertices,
        num_confounds=len(phenotypes.confounds),
        **arguments,
    )
    if pretrained is not None:
        load_pretrained(network, pretrained)
    if freeze_encoder:
        network.freeze_encoder()
    return network


def load_surface_model(checkpoint: str | None) -> tuple[SiT, SurfacePreprocessing]:
    """Load a trained SiT.

    Args:
        checkpoint: a model file from the sit bundle.

    Returns:
        The network and its preprocessing.

    Raises:
        InputError: if the file is not given, cannot be read, or is for another task.
    """
    if checkpoint is None:
        raise InputError("--checkpoint is missing; give the model.pt that training wrote")
    model = load_model(checkpoint)
    model.check_task(checkpoint, "phenotypes")
    assert isinstance(model.network, SiT)
    return model.network, SurfacePreprocessing.from_settings(model.preprocessing)
