"""``surfreg register`` and ``surfreg apply``: what their configs wire together, without MONAI."""

from __future__ import annotations

import logging
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai_surfreg.cohorts.manifests import Case, id_to_filename
from monai_surfreg.cohorts.pairs import select_pairs
from monai_surfreg.cohorts.scans import load_pair
from monai_surfreg.jobs.cases import CaseRunner
from monai_surfreg.jobs.options import parse_options
from monai_surfreg.jobs.run import Run
from monai_surfreg.registration.pipeline import Pipeline, load_registration_model
from monai_surfreg.registration.saved_transform import SavedTransform, files_to_move

logger = logging.getLogger("monai_surfreg")


def run_command(name: str, config: Mapping[str, Any]) -> None:
    """Do the work of a config of the symtrans bundle.

    Args:
        name: ``"inference"`` or ``"apply"``.
        config: its content, with the command line's values in place of the defaults.

    Raises:
        InputError: for a bad option, or with the cause for each case that failed.
    """
    logger.addHandler(logging.StreamHandler(sys.stdout))
    logger.setLevel(logging.INFO)
    options = parse_options(config)
    with Run(f"symtrans-{name}", options).started(options["output_dir"], options) as folder:
        {"inference": _register, "apply": _apply}[name]({**config, **options, "output_dir": folder}).run()


def _arguments(config: Mapping[str, Any], component: str) -> dict[str, Any]:
    """The arguments that the config gives a component, with references to options filled in."""

    def resolve(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: resolve(item) for name, item in value.items() if name != "_target_"}
        return config[value[1:]] if isinstance(value, str) and value.startswith("@") else value

    return resolve(config[component])


def _register(config: Mapping[str, Any]) -> CaseRunner:
    folder, cases = Path(config["output_dir"]), select_pairs(**_arguments(config, "cases"))
    config = {**config, "model": load_registration_model(**_arguments(config, "model"))}
    pipeline = Pipeline(**_arguments(config, "inferer"))
    logger.info("Registering %d %s into %s", len(cases), "pair" if len(cases) == 1 else "pairs", folder)

    def process(pair: Case) -> Case:
        result = pipeline.register(pair)
        result.save(folder / id_to_filename(pair["id"]))
        return result.row()

    options = {"resume": config["resume"], "workers": config["evaluator"]["workers"], "device": pipeline.device}
    return CaseRunner(cases, lambda index: load_pair(cases[index]), process, folder / "results.csv", **options)


def _apply(config: Mapping[str, Any]) -> CaseRunner:
    cases, transform = files_to_move(**_arguments(config, "cases")), SavedTransform(**_arguments(config, "inferer"))
    return CaseRunner(cases, cases.__getitem__, transform.move, Path(config["output_dir"], "results.csv"))
