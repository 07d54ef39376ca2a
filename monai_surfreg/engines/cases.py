"""Evaluation and inference, one case at a time."""

from __future__ import annotations

import csv
import json
import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events
from monai.data import Dataset
from monai.engines import Evaluator
from torch import nn
from tqdm import tqdm

from monai_surfreg.data.manifests import Case
from monai_surfreg.data.tables import spreadsheet_text, write_table
from monai_surfreg.devices import select_device
from monai_surfreg.errors import InputError, find_input_error, raise_problems
from monai_surfreg.files import atomic_path

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 2.0


class CaseEvaluator(Evaluator):
    """Runs each case from its files to its results, and keeps a table with a row for each.

    A bad case gets its message in the ``error`` column and the others go on; the run then ends in an error.

    Args:
        dataset: cases with an ``id``, and the transform that loads them.
        inferer: called as ``inferer(case, network)``; gives the case with its predictions added.
        postprocessing: scores and saves that case. What it leaves under ``"row"`` goes into the table.
        table: the CSV file's name in ``output_dir``.
        summarise: called with the good rows; gives the content of ``summary.json``.
        on_completed: called with the cases once all have had their turn.
        resume: skip the cases that already have a good row.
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
        val_handlers: Sequence | None = None,
    ) -> None:
        super().__init__(select_device(device), range(len(dataset)), val_handlers=val_handlers, decollate=False)
        self.dataset, self.inferer, self.postprocessing, self.summarise = dataset, inferer, postprocessing, summarise
        self.network = None if network is None else network.to(self.state.device).eval()
        if on_completed is not None:
            self.add_event_handler(Events.COMPLETED, lambda: on_completed(dataset.data))
        self.table = Path(output_dir, table)
        self.rows: dict[str, Case] = {}
        if resume and self.table.exists():
            with self.table.open(newline="", encoding="utf-8") as stream:
                rows = [{name: cell for name, cell in row.items() if cell} for row in csv.DictReader(stream)]
            self.rows = {row["id"]: row for row in rows if "error" not in row}
        self._saved_at = time.monotonic()

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        """Go through the cases, then write the summary and report those that failed."""
        with tqdm(total=len(self.dataset), unit="case", leave=False, disable=None) as bar:
            self.add_event_handler(Events.ITERATION_COMPLETED, lambda: bar.update())
            try:
                super().run(global_epoch)
            finally:
                self._save_table()
        good = [row for row in self.rows.values() if "error" not in row]
        if good:
            logger.info("Results for %d of %d cases: %s", len(good), len(self.dataset), self.table)
            if self.summarise is not None:
                self._save_summary(self.summarise(good) | {"failed": len(self.rows) - len(good)})
        raise_problems([f"{row['id']}: {row['error']}" for row in self.rows.values() if "error" in row])

    def _iteration(self, engine: Engine, batchdata: Any) -> Case:
        case_id = self.dataset.data[batchdata]["id"]
        key = spreadsheet_text(case_id)
        if key not in self.rows:
            try:
                case = self.postprocessing(self.inferer(self.dataset[batchdata], self.network))
                self.rows[key] = {"id": case_id, **case["row"]}
            except Exception as error:
                cause = find_input_error(error)
                if not isinstance(cause, InputError):
                    raise
                self.rows[key] = {"id": case_id, "error": str(cause)}
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self._save_table()
        return self.rows[key]

    def _save_table(self) -> None:
        if self.rows:
            write_table(self.table, list(self.rows.values()))
        self._saved_at = time.monotonic()

    def _save_summary(self, summary: dict[str, Any]) -> None:
        with atomic_path(self.table.with_name("summary.json")) as partial:
            partial.write_text(json.dumps(summary, indent=2) + "\n")
        logger.info(", ".join(f"{name} {value:.4g}" for name, value in summary.items() if isinstance(value, float)))
