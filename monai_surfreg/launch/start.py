"""The ``initialize`` step of every config."""

from __future__ import annotations

import difflib
import inspect
import logging
import sys
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser, ConfigWorkflow, scripts
from monai.utils import ensure_tuple

from monai_surfreg.distributed import join_group, on_first_rank, own_rank
from monai_surfreg.errors import InputError, raise_problems
from monai_surfreg.launch.options import OPTIONS, describe_options, path
from monai_surfreg.launch.output import claim_folder, create_numbered_folder, next_numbered_folder
from monai_surfreg.launch.process import exit_cleanly_on_sigterm, is_command_line, report_error, tune_process


def start_bundle() -> None:
    """Check and convert the options of the workflow that is being initialised, and claim its output folder.

    MONAI passes nothing to an ``initialize`` step, so the workflow is found on the call stack. Outside
    ``monai.bundle.run`` the folder is claimed only if the workflow is run: ``monai.bundle.load`` must leave no trace.
    """
    workflow, run_arguments = _find_callers()
    parser = workflow.parser
    if run_arguments is not None:
        if is_command_line():
            sys.excepthook = report_error
            exit_cleanly_on_sigterm()
            tune_process()
            _restore_typed_paths(parser)
        _check_names(workflow, run_arguments)
        join_group()
        if own_rank():
            logging.disable(logging.WARNING)
    root = workflow.config_root_path
    root = root.parent if root.absolute().name == "configs" else root  # the model zoo's layout
    if parser.get("bundle_root") is None:
        parser["bundle_root"] = str(root)
    options = _parse_options(parser)
    name, nested = root.absolute().name, {}
    if run_arguments is not None:
        name, nested = f"{name}-{Path(ensure_tuple(run_arguments['config_file'])[0]).stem}", run_arguments["nested"]

    def claim() -> str:
        torch.manual_seed(parser.get_parsed_content("seed", default=0))
        return on_first_rank(lambda: _claim_output(parser, name, options | nested))

    def claim_and_run() -> Any:
        claim()
        return type(workflow).run(workflow)

    if run_arguments is not None:
        parser["output_dir"] = claim()
    else:
        parser["output_dir"] = parser.get("output_dir") or str(next_numbered_folder(name))
        workflow.run = claim_and_run  # type: ignore[method-assign]


def _find_callers() -> tuple[ConfigWorkflow, dict[str, Any] | None]:
    frames = [info.frame for info in inspect.stack(context=0)]
    workflow = next(frame.f_locals["self"] for frame in frames if frame.f_code is ConfigWorkflow.initialize.__code__)
    if not any(frame.f_code is scripts.run.__code__ for frame in frames):
        return workflow, None
    given = next(frame.f_locals for frame in frames if frame.f_code is scripts.create_workflow.__code__)
    nested = {name: repr(value) for name, value in given["kwargs"].items() if "#" in name or "::" in name}
    return workflow, {"config_file": given["config_file"], "nested": nested}


def _restore_typed_paths(parser: ConfigParser) -> None:
    """Fire reads ``2024_01`` as a number and cuts ``a#b`` short, so paths are taken from the command line itself."""
    for word, following in zip(sys.argv, [*sys.argv[1:], "--"], strict=True):
        flag, has_value, value = word.partition("=")
        name = flag.removeprefix("--").replace("-", "_")
        if (
            flag.startswith("--")
            and name in OPTIONS
            and OPTIONS[name].parse is path
            and (has_value or not following.startswith("--"))
        ):
            parser[name] = value if has_value else following


def _check_names(workflow: ConfigWorkflow, run_arguments: dict[str, Any]) -> None:
    defaults = ConfigParser.load_config_files(run_arguments["config_file"])
    known = [name for name in defaults if name in OPTIONS]
    config = workflow.parser.get()
    if config.get("help") or config.get("h"):
        print(describe_options(defaults))
        raise SystemExit(0)
    text = repr(config)
    problems = (
        [] if workflow.run_id in workflow.parser else [f"this config has no run id {workflow.run_id}; leave the id out"]
    )
    for name in config:
        if name not in defaults and name != workflow.parser.meta_key and f"@{name}" not in text:
            hint = "".join(f"did you mean --{near}? " for near in difflib.get_close_matches(name, known, n=1))
            problems.append(f"--{name} is not an option of this config; {hint}--help lists them")
    raise_problems(problems)


def _parse_options(parser: ConfigParser) -> dict[str, Any]:
    options, problems = {}, []
    for name, value in parser.get().items():
        if name not in OPTIONS:
            continue
        is_monai_syntax = isinstance(value, dict) or str(value).startswith(("$", "@", "%"))
        try:
            options[name] = value if value is None or is_monai_syntax else OPTIONS[name].parse(value)
        except ValueError as error:
            problems.append(f"--{name} {value}: {error}")
    raise_problems(problems)
    parser.update(options)
    return options


def _claim_output(parser: ConfigParser, name: str, options: dict[str, Any]) -> str:
    folder, resume = parser.get_parsed_content("output_dir"), bool(parser.get_parsed_content("resume", default=False))
    if folder is None:
        if resume:
            raise InputError("--resume needs the --output_dir of the run to go on with")
        folder = create_numbered_folder(name)
    absolute = {
        key: str(Path(value).resolve())
        for key, value in options.items()
        if isinstance(value, str) and key in OPTIONS and OPTIONS[key].parse is path and Path(value).exists()
    }
    claim_folder(Path(folder), {"config": name, **options, **absolute}, resume)
    return str(folder)
