"""Evaluation and inference, case by case."""

from __future__ import annotations

import csv
import json
import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Engine, Events
from monai.data import Dataset
from monai.engines import Evaluator
from torch import Tensor, nn
from tqdm import tqdm

from monai_surfreg.data.manifests import Case
from monai_surfreg.data.tables import spreadsheet_text, write_table
from monai_surfreg.devices import select_device
from monai_surfreg.distributed import gather_from_ranks, on_first_rank, own_rank, own_share
from monai_surfreg.errors import blame_input, raise_problems
from monai_surfreg.files import atomic_path
from monai_surfreg.workers import free_memory, torch_threads, worker_pool

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 2.0
_PEAK_OVER_LOADED_BYTES = 25


class CaseEvaluator(Evaluator):
    """Runs each case from its files to its results, and keeps a table with a row for each.

    A bad case gets its message in the ``error`` column and the others go on; the run then ends in an error. Under
    ``torchrun`` each process takes a share of the cases, and the first writes the table.

    Args:
        dataset: cases with an ``id``, and the transform that loads them.
        inferer: called as ``inferer(case, network)``; gives the case with its predictions added.
        postprocessing: scores and saves that case. What it leaves under ``"row"`` goes into the table.
        table: the CSV file's name in ``output_dir``.
        summarise: called with the good rows; gives the content of ``summary.json``.
        on_completed: called with the cases once all have had their turn.
        resume: skip the cases that already have a good row.
        workers: the most cases in progress at once. Those too large to share the memory take turns.
    """

    def __init__(
        self,
        device: str | None,
        dataset: Dataset,
        inferer: Callable[..., Case],
        output_dir: str,
        network: nn.Module | None = None,
        postprocessing: Callable[[Case], Case] = dict,
        table: str = "results.csv",
        summarise: Callable[[list[Case]], dict[str, Any]] | None = None,
        on_completed: Callable[[Sequence[Case]], None] | None = None,
        resume: bool = False,
        workers: int = 1,
        val_handlers: Sequence | None = None,
    ) -> None:
        self.table = Path(output_dir, table).absolute()  # ITK changes the working directory while it loads
        self.keys = [spreadsheet_text(case["id"]) for case in dataset.data]
        self.rows = on_first_rank(lambda: _good_rows(self.table)) if resume else {}
        left = [index for index, key in enumerate(self.keys) if key not in self.rows]
        indices = [left[position] for position in own_share(len(left))]
        super().__init__(select_device(device), indices, val_handlers=val_handlers, decollate=False)
        self.dataset, self.inferer, self.postprocessing = dataset, inferer, postprocessing
        self.summarise, self.on_completed, self.workers = summarise, on_completed, min(workers, len(indices))
        self.network = None if network is None else network.to(self.state.device).eval()
        self._jobs: dict[int, Future[Case]] = {}
        self._free_bytes, self._threads = free_memory(self.state.device), torch.get_num_threads()
        self._large_case_turn = threading.Lock()
        self._saved_at = time.monotonic()

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        """Go through the cases, then write the summary and report those that failed."""
        try:
            if self.state.epoch_length:
                self._run_own_cases(global_epoch)
        finally:
            self._save_table()
        self.rows = {key: row for rows in gather_from_ranks(self.rows) for key, row in rows.items()}
        on_first_rank(self._report)

    def _run_own_cases(self, global_epoch: int) -> None:
        bar = tqdm(total=self.state.epoch_length, unit="case", leave=False, disable=bool(own_rank()) or None)
        with (
            worker_pool(self.workers) as pool,
            bar,
            self.add_event_handler(Events.ITERATION_COMPLETED, lambda: bar.update()),
        ):
            self._jobs = {index: pool.submit(self._row, index) for index in self.data_loader}
            super().run(global_epoch)

    @torch.no_grad()
    def _row(self, index: int) -> Case:
        row = {"id": self.dataset.data[index]["id"]}
        try:
            case: Any = self.dataset[index]
            peak = _PEAK_OVER_LOADED_BYTES * sum(value.nbytes for value in case.values() if isinstance(value, Tensor))
            with ExitStack() as stack:
                if peak * self.workers > self._free_bytes:
                    stack.enter_context(self._large_case_turn)
                    stack.enter_context(torch_threads(self._threads))
                return row | self.postprocessing(self.inferer(case, self.network))["row"]
        except Exception as error:
            return row | {"error": str(blame_input(error))}

    def _iteration(self, engine: Engine, batchdata: Any) -> Case:
        row = self.rows[self.keys[batchdata]] = self._jobs.pop(batchdata).result()
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self._save_table()
        return row

    def _save_table(self) -> None:
        self.rows = {key: self.rows[key] for key in (*self.keys, *self.rows) if key in self.rows}
        if self.rows:  # the other processes keep theirs apart, in case the run stops before they are gathered
            write_table(_part(self.table, own_rank()) if own_rank() else self.table, list(self.rows.values()))
        self._saved_at = time.monotonic()

    def _report(self) -> None:
        self._save_table()
        for part in _parts(self.table):
            part.unlink()
        if self.on_completed is not None:
            self.on_completed(self.dataset.data)
        rows = [self.rows[key] for key in self.keys]
        good = [row for row in rows if "error" not in row]
        if good:
            logger.info("Results for %d of %d cases: %s", len(good), len(self.dataset), self.table)
        if good and self.summarise is not None:
            summary = self.summarise(good) | {"failed": len(rows) - len(good)}
            with atomic_path(self.table.with_name("summary.json")) as partial:
                partial.write_text(json.dumps(summary, indent=2) + "\n")
            logger.info(", ".join(f"{name} {value:.4g}" for name, value in summary.items() if isinstance(value, float)))
        raise_problems([f"{row['id']}: {row['error']}" for row in rows if "error" in row])


def _part(table: Path, rank: int | str) -> Path:
    return table.with_name(f".rank-{rank}-{table.name}")


def _parts(table: Path) -> list[Path]:
    return sorted(table.parent.glob(_part(table, "*").name))


def _good_rows(table: Path) -> dict[str, Case]:
    rows = []
    for path in filter(Path.exists, [table, *_parts(table)]):
        with path.open(newline="", encoding="utf-8") as stream:
            rows += [{name: cell for name, cell in row.items() if cell} for row in csv.DictReader(stream)]
    return {row["id"]: row for row in rows if "error" not in row}
