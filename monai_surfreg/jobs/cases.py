"""Evaluation and inference, case by case."""

from __future__ import annotations

import json
import logging
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from monai_surfreg.cohorts.manifests import Case
from monai_surfreg.errors import blame_input, raise_problems
from monai_surfreg.geometry.volume.volume import Volume
from monai_surfreg.jobs.results import ResultsTable
from monai_surfreg.runtime.files import atomic_path
from monai_surfreg.runtime.limits import free_memory
from monai_surfreg.runtime.ranks import on_first_rank, own_rank, own_share
from monai_surfreg.runtime.workers import torch_threads, worker_pool

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 2.0  # of the table
_SECONDS_BETWEEN_LOG_LINES = 10.0  # where there is no terminal for a progress bar
_PEAK_OVER_LOADED_BYTES = 25  # the memory that a case needs at its peak, over that of its inputs


class CaseRunner:
    """Runs each case from its files to its results, and keeps a table with a row for each.

    A bad case gets its message in the ``error`` column and the others go on; the run then ends in an error. Under
    ``torchrun`` each process takes a share of the cases, and the first writes the table.

    Args:
        cases: each with an ``id``.
        load: reads the case with a given index.
        process: takes the loaded case, writes its files, and gives the cells of its row.
        table: the CSV file.
        resume: skip the cases that already have a good row.
        workers: the most cases in progress at once. Those too large to share the memory take turns.
        device: whose memory they share.
        summarise: called with the good rows; gives the content of ``summary.json``.
        on_completed: called with the cases once all have had their turn.

    Attributes:
        indices: of the cases that this process is to run.
    """

    def __init__(
        self,
        cases: Sequence[Case],
        load: Callable[[int], Any],
        process: Callable[[Case], Case],
        table: Path,
        resume: bool = False,
        workers: int = 1,
        device: torch.device | None = None,
        summarise: Callable[[list[Case]], dict[str, Any]] | None = None,
        on_completed: Callable[[Sequence[Case]], None] | None = None,
    ) -> None:
        self.cases, self.load, self.process = cases, load, process
        self.summarise, self.on_completed = summarise, on_completed
        self.table = ResultsTable(table, [case["id"] for case in cases], resume)
        missing = self.table.missing()
        self.indices = [missing[position] for position in own_share(len(missing))]
        self.workers = min(workers, len(self.indices), torch.get_num_threads())
        self._free_bytes, self._threads = free_memory(device), torch.get_num_threads()
        self._large_case_turn = threading.Lock()

    def run(self, consume: Callable[[Iterator[Case]], object] = list) -> None:
        """Go through the cases, and write the table and the summary.

        Args:
            consume: takes the rows as they are finished. An engine passes its own loop.

        Raises:
            InputError: at the end, with the cause for each case that failed.
        """
        try:
            with worker_pool(self.workers) as pool, closing(self._finished_rows(pool)) as rows:
                consume(rows)
        finally:
            self.table.save()
        finished = self.table.gather()
        on_first_rank(lambda: self._report(finished))

    def _finished_rows(self, pool: ThreadPoolExecutor) -> Generator[Case]:
        saved_at = logged_at = time.monotonic()
        with tqdm(total=len(self.indices), unit="case", leave=False, disable=bool(own_rank()) or None) as bar:
            for done, (index, row) in enumerate(zip(self.indices, pool.map(self._row, self.indices), strict=True), 1):
                self.table.put(index, row)
                bar.update()
                if (now := time.monotonic()) - saved_at > _SECONDS_BETWEEN_SAVES:
                    self.table.save()
                    saved_at = now
                if bar.disable and now - logged_at > _SECONDS_BETWEEN_LOG_LINES:
                    logger.info("%d of %d cases are done.", done, len(self.indices))
                    logged_at = now
                yield row

    @torch.no_grad()
    def _row(self, index: int) -> Case:
        row = {"id": self.cases[index]["id"]}
        try:
            case = self.load(index)
            tensors = (value.values if isinstance(value, Volume) else value for value in case.values())
            peak = _PEAK_OVER_LOADED_BYTES * sum(value.nbytes for value in tensors if isinstance(value, Tensor))
            with ExitStack() as stack:
                if peak * self.workers > self._free_bytes:
                    stack.enter_context(self._large_case_turn)
                    stack.enter_context(torch_threads(self._threads))
                return row | self.process(case)
        except Exception as error:
            return row | {"error": str(blame_input(error))}

    def _report(self, rows: list[Case]) -> None:
        if self.on_completed is not None:
            self.on_completed(self.cases)
        good = [row for row in rows if "error" not in row]
        if good:
            logger.info("Results for %d of %d cases: %s", len(good), len(rows), self.table.path)
        if good and self.summarise is not None:
            summary = self.summarise(good) | {"failed": len(rows) - len(good)}
            with atomic_path(self.table.path.with_name("summary.json")) as partial:
                partial.write_text(json.dumps(summary, indent=2) + "\n")
            logger.info(", ".join(f"{name} {value:.4g}" for name, value in summary.items() if isinstance(value, float)))
        raise_problems([f"{row['id']}: {row['error']}" for row in rows if "error" in row])
