"""One run of a config or of a ``surfreg`` command."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from monai_surfreg.errors import InputError
from monai_surfreg.jobs.folder import claim_folder, create_numbered_folder
from monai_surfreg.jobs.options import OPTIONS
from monai_surfreg.jobs.values import path
from monai_surfreg.runtime.ranks import join_group, on_first_rank, own_rank
from monai_surfreg.runtime.workers import allowed_threads


@dataclass(frozen=True)
class Run:
    """Owns a run's output folder and its share of the machine, and gives both back.

    Attributes:
        name: the bundle and the config, such as ``symtrans-inference``. It names the default folder.
        options: what :func:`parse_options` gives, and any overrides as text. A resumed run must have the same.
    """

    name: str
    options: Mapping[str, Any] = field(default_factory=dict)

    @contextmanager
    def started(self, output_dir: str | None, resume: bool = False) -> Iterator[str]:
        """Join the other ranks, limit the threads, and claim the output folder until the block ends.

        Args:
            output_dir: None for a new numbered folder.
            resume: go on with the run in that folder.

        Yields:
            The folder.

        Raises:
            InputError: if the folder cannot be claimed.
        """
        join_group()
        with ExitStack() as stack:
            stack.enter_context(allowed_threads())
            stack.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
            torch.backends.cudnn.benchmark = True
            if own_rank():
                stack.callback(logging.disable, logging.NOTSET)
                logging.disable(logging.WARNING)
            yield on_first_rank(lambda: self._claim(stack, output_dir, resume))

    def _claim(self, stack: ExitStack, output_dir: str | None, resume: bool) -> str:
        if output_dir is None and resume:
            raise InputError("--resume needs the --output_dir of the run to go on with")
        folder = create_numbered_folder(self.name) if output_dir is None else Path(output_dir)
        absolute = {
            name: str(Path(value).resolve())
            for name, value in self.options.items()
            if isinstance(value, str) and name in OPTIONS and OPTIONS[name].parse is path and Path(value).exists()
        }
        stack.enter_context(claim_folder(folder, {"config": self.name, **self.options, **absolute}, resume))
        return str(folder)
