"""Claiming an output folder, so that no run overwrites another."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from monai_surfreg.errors import InputError, raise_problems
from monai_surfreg.runtime.files import atomic_path

_RESULTS = (
    "model.pt",
    "last.pt",
    "history.csv",
    "results.csv",
    "predictions.csv",
    "summary.json",
    "*/warp*.nii.gz",
    "*/*attention*.gii",
)
_SETTINGS_NAME = "surfreg_options.json"
_FREE_TO_CHANGE = ("output_dir", "resume", "device", "precision", "compile", "iterations", "epochs", "max_minutes")


def next_numbered_folder(name: str) -> Path:
    """The first free ``runs/<name>-001``, ``-002`` and so on."""
    folders = (Path("runs", f"{name}-{number:03d}") for number in itertools.count(1))
    return next(folder for folder in folders if not os.path.lexists(folder))


def create_numbered_folder(name: str) -> Path:
    """Create :func:`next_numbered_folder`."""
    Path("runs").mkdir(exist_ok=True)
    while True:
        with contextlib.suppress(FileExistsError):  # creating it, not looking for it, settles a race between jobs
            (folder := next_numbered_folder(name)).mkdir()
            return folder


def _first_result(folder: Path) -> Path | None:
    return next((path for pattern in _RESULTS for path in folder.glob(pattern)), None)


@contextmanager
def claim_folder(folder: Path, settings: Mapping[str, Any], resume: bool) -> Iterator[None]:
    """Lock a folder for the length of a run, and record the run's settings in it.

    Args:
        folder: created if it does not exist.
        settings: the name of the ``config``, and its options.
        resume: accept a folder with the results of a run that had the same settings.

    Raises:
        InputError: if another run is using the folder, or it holds results that this run does not resume.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--output_dir {folder} is a file; name a folder")
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"--output_dir {folder} is in use by another run; choose another folder") from None
    try:
        if (result := _first_result(folder)) is not None:
            if not resume:
                raise InputError(
                    f"--output_dir {folder} already holds {result.name}; choose a new folder, or add --resume true"
                )
            _check_same_settings(folder / _SETTINGS_NAME, settings)
        with atomic_path(folder / _SETTINGS_NAME) as partial:
            partial.write_text(json.dumps(settings, indent=2) + "\n")
        yield
    finally:
        _release(lock, folder)


def _check_same_settings(path: Path, settings: Mapping[str, Any]) -> None:
    if not path.exists():
        raise InputError(f"{path} is missing, so there is no run to resume there; choose a new --output_dir")
    earlier = json.loads(path.read_text())
    if earlier["config"] != settings["config"]:
        raise InputError(
            f"{path.parent} holds a run of {earlier['config']}, not of {settings['config']}; choose a new --output_dir"
        )
    # An option that the earlier release lacked is no change; an override that only one run has is.
    names = [name for name in earlier | settings if (name in earlier and name in settings) or not name.isidentifier()]
    values = {name: [run.get(name, "left out") for run in (settings, earlier)] for name in names}
    raise_problems(
        [
            f"--{name} is {now}, but the run in {path.parent} had {before}; resume with the same options"
            for name, (now, before) in values.items()
            if name not in _FREE_TO_CHANGE and now != before
        ]
    )


def _release(lock: FileLock, folder: Path) -> None:
    """Unlock, and leave no empty folder behind a run that failed before its first result."""
    lock.release(force=True)
    with contextlib.suppress(OSError):
        (folder / ".lock").unlink(missing_ok=True)
        if [path.name for path in folder.iterdir()] in ([], [_SETTINGS_NAME]):
            (folder / _SETTINGS_NAME).unlink(missing_ok=True)
            folder.rmdir()
