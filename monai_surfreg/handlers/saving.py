"""Keeping the best model, and all that is needed to resume a training."""

from __future__ import annotations

import logging
import math
import signal
import statistics
import threading
import time
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Events

from monai_surfreg.checkpoint import RUN_KEY, TrainedModel, read_state, state_to_model
from monai_surfreg.engines import BudgetTrainer, Validator
from monai_surfreg.errors import InputError
from monai_surfreg.runtime.ranks import gather_from_ranks, largest_of_ranks, own_rank, rank_count

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 600
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class RunSaver:
    """Writes ``model.pt`` (the best on validation) and ``last.pt`` (to resume from), and keeps ``state.history``.

    ``last.pt`` is written after each validation, every ten minutes, and on Ctrl-C or SIGTERM. Attach this after the
    ``ValidationHandler``. MONAI's ``CheckpointSaver`` is not used, since it is not atomic.
    """

    def __init__(self, model: TrainedModel, validator: Validator, output_dir: str, resume: bool = False) -> None:
        self.model, self.validator, self.resume = model, validator, resume
        self.best_path, self.last_path = Path(output_dir, "model.pt"), Path(output_dir, "last.pt")
        self.best_error = math.inf
        self._stop_signal = 0
        self._earlier_handlers: dict[int, Any] = {}
        self._saved_at = time.monotonic()

    def attach(self, engine: BudgetTrainer) -> None:
        """Restore the engine if it resumes, and follow it."""
        engine.state.history = []
        if self.resume and (self.last_path.exists() or self.best_path.exists()):
            self._restore(engine)
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.GET_BATCH_STARTED, self._between_steps)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._after_validation)
        engine.add_event_handler(Events.COMPLETED, self._release_signals)
        engine.add_event_handler(Events.EXCEPTION_RAISED, self._after_failure)

    def _restore(self, engine: BudgetTrainer) -> None:
        state = read_state(self.last_path)
        saved, run = state_to_model(state, self.last_path), state.get(RUN_KEY)
        if run is None or not saved.is_built_like(self.model):
            raise InputError(
                f"{self.last_path} comes from other data or settings; restore them, or use a new --output_dir"
            )
        self.model.network.load_state_dict(state)
        engine.optimizer.load_state_dict(run["optimizer"])
        engine.budget.restore(run["step"], run["seconds"], run["ranks"])
        self.best_error = run["best_error"]
        engine.state.history, engine.state.epoch = run["history"], len(run["history"])
        logger.info("Resuming at iteration %d.", engine.budget.step)

    def _start(self, engine: BudgetTrainer) -> None:
        if threading.current_thread() is threading.main_thread():
            self._earlier_handlers = {number: signal.signal(number, self._request_stop) for number in _STOP_SIGNALS}
        if not self.last_path.exists():  # so that a model.pt never stands without it
            self._save_last(engine)

    def _request_stop(self, number: int, _frame: object) -> None:
        self._stop_signal = number

    def _release_signals(self) -> None:
        while self._earlier_handlers:
            signal.signal(*self._earlier_handlers.popitem())

    def _after_failure(self, _engine: BudgetTrainer, error: BaseException) -> None:
        self._release_signals()
        raise error

    def _between_steps(self, engine: BudgetTrainer) -> None:
        stop = int(largest_of_ranks(self._stop_signal))
        if stop or time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self._save_last(engine)
        if stop:
            logger.warning(
                "Stopped at iteration %d. To go on, add: --output_dir %s --resume true",
                engine.budget.step,
                self.last_path.parent,
            )
            raise SystemExit(128 + stop)

    def _after_validation(self, engine: BudgetTrainer) -> None:
        scores = {f"validation_{name}": value for name, value in self.validator.state.metrics.items()}
        loss = statistics.fmean(gather_from_ranks(engine.mean_loss()))
        row = {"iteration": engine.budget.step, "minutes": engine.budget.seconds / 60, "loss": loss}
        engine.state.history.append(row | {"learning_rate": engine.optimizer.param_groups[0]["lr"]} | scores)
        self._check_weights()
        if self.validator.error < self.best_error:
            self.best_error = self.validator.error
            self._save(self.best_path)
        self._save_last(engine)

    def _check_weights(self) -> None:
        if not torch.stack([weight.detach().sum() for weight in self.model.network.parameters()]).isfinite().all():
            raise InputError("the weights became NaN; the last good model is kept. Lower --learning_rate")

    def _save(self, path: Path, run: dict[str, Any] | None = None) -> None:
        if not own_rank():
            self.model.save(path, run)

    def _save_last(self, engine: BudgetTrainer) -> None:
        self._check_weights()
        progress = {
            "step": engine.budget.step,
            "seconds": engine.budget.seconds,
            "ranks": rank_count(),
            "best_error": self.best_error,
        }
        self._save(
            self.last_path, progress | {"history": engine.state.history, "optimizer": engine.optimizer.state_dict()}
        )
        self._saved_at = time.monotonic()
