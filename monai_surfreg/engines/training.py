"""Thin additions to MONAI's supervised trainer and evaluator."""

from __future__ import annotations

import math
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.engines import IterationEvents, PrepareBatch, SupervisedEvaluator, SupervisedTrainer
from monai.inferers import Inferer
from monai.transforms import Compose
from monai.utils import CommonKeys
from torch import Tensor, nn

from monai_surfreg.devices import select_device
from monai_surfreg.engines.budget import Budget
from monai_surfreg.errors import InputError

_HIGHER_IS_BETTER = ("dice",)


class KeyedBatch(PrepareBatch):
    """Picks a network's inputs and a loss's targets from a batch by key. An absent key gives None.

    Args:
        augmentation: random transforms of the whole batch, which the trainer seeds at each step.
        augment: false switches them off.
        transform: applied to the batch after them.
    """

    def __init__(
        self,
        input_keys: Sequence[str],
        target_keys: Sequence[str],
        augmentation: Sequence[Callable] = (),
        augment: bool = True,
        transform: Callable | None = None,
    ) -> None:
        self.input_keys, self.target_keys = input_keys, target_keys
        self.transform = Compose([*(augmentation if augment else ()), *([transform] if transform else [])])

    def __call__(self, batchdata: Any, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> tuple:
        """Move the batch to the device, augment it there, and return what MONAI's engines expect."""
        batch = {
            key: value.to(device, non_blocking=non_blocking)
            for key, value in batchdata.items()
            if isinstance(value, Tensor)
        }
        batch = self.transform(batch)
        first, *others = (batch.get(key) for key in self.input_keys)
        return first, [batch.get(key) for key in self.target_keys], others, {}


class BudgetTrainer(SupervisedTrainer):
    """Trains until a :class:`Budget` is spent. An engine epoch is the stretch from one validation to the next.

    Each step is seeded by its number, so a resumed run needs no saved random state.

    Args:
        loss_function: called as ``loss_function(prediction, *targets)``.
        max_grad_norm: clip the gradient to this norm.
        kwargs: other arguments of ``SupervisedTrainer``.
    """

    def __init__(
        self,
        device: str | None,
        budget: Budget,
        train_data_loader: Iterable,
        network: nn.Module,
        optimizer: torch.optim.Optimizer,
        loss_function: Callable[..., Tensor],
        prepare_batch: KeyedBatch,
        seed: int = 0,
        max_grad_norm: float | None = None,
        train_handlers: Sequence = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(
            select_device(device),
            max_epochs=sys.maxsize,
            train_data_loader=train_data_loader,
            network=network,
            optimizer=optimizer,
            loss_function=lambda prediction, targets: loss_function(prediction, *targets),
            epoch_length=sys.maxsize,
            non_blocking=True,
            prepare_batch=prepare_batch,
            decollate=False,
            optim_set_to_none=True,
            **kwargs,
        )
        self.budget, self.seed, self.augmentation = budget, seed, prepare_batch.transform
        self._losses: list[Tensor] = []
        self.add_event_handler(Events.EPOCH_STARTED, self._start_round)
        self.add_event_handler(Events.ITERATION_STARTED, self._seed_step)
        self.add_event_handler(Events.ITERATION_COMPLETED, self._count_step)
        if max_grad_norm:
            parameters = list(network.parameters())
            self.on(IterationEvents.BACKWARD_COMPLETED)(
                lambda: nn.utils.clip_grad_norm_(parameters, max_grad_norm, foreach=True)
            )
        self._register_handlers(train_handlers)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._end_round)

    def mean_loss(self, last: int | None = None) -> float:
        """The mean loss of this round, or of its ``last`` steps. Reading it waits for the device, so no step does."""
        loss = torch.stack(self._losses[-(last or 0) :]).mean().item()
        if not math.isfinite(loss):
            raise InputError(
                f"the loss became {loss} by iteration {self.budget.step}; the last good model is kept. "
                "Lower --learning_rate"
            )
        return loss

    def run(self) -> None:  # type: ignore[override]
        """Train from the budget's present step."""
        self.state.iteration = self.budget.step
        self._clock_zero = time.monotonic() - self.budget.seconds
        super().run()

    def _start_round(self) -> None:
        self._round, self._losses = self.budget.round, []
        if self.budget.progress >= 1:  # a finished run was resumed
            self.terminate()

    def _seed_step(self) -> None:
        seed = int(np.random.SeedSequence([self.seed, self.budget.step]).generate_state(1)[0])
        torch.manual_seed(seed)
        self.augmentation.set_random_state(seed)

    def _count_step(self) -> None:
        self._losses.append(self.state.output[CommonKeys.LOSS].detach())
        self.budget.step += 1
        self.budget.seconds = time.monotonic() - self._clock_zero
        if self.budget.round > self._round:
            self.terminate_epoch()

    def _end_round(self) -> None:
        if self.budget.progress >= 1:
            self.terminate()


class Validator(SupervisedEvaluator):
    """Averages scores over the validation set into ``state.metrics``. The first score ranks the models.

    Args:
        scores: called as ``scores(prediction, *targets)``; gives a value for the batch, or one for each case, by name.
            A loss will do.
    """

    def __init__(
        self,
        device: str | None,
        val_data_loader: Iterable,
        network: nn.Module,
        inferer: Inferer,
        prepare_batch: KeyedBatch,
        scores: Callable[..., Mapping[str, Tensor] | Tensor],
        **kwargs: Any,
    ) -> None:
        super().__init__(
            select_device(device),
            val_data_loader,
            network,
            prepare_batch=prepare_batch,
            inferer=inferer,
            decollate=False,
            **kwargs,
        )
        self.scores = scores
        self._values: dict[str, list[Tensor]] = defaultdict(list)
        self.add_event_handler(Events.STARTED, lambda: self._values.clear())
        self.add_event_handler(Events.ITERATION_COMPLETED, self._score_batch)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._average)

    @property
    def error(self) -> float:
        """The ranking score of the latest validation, signed so that lower is better."""
        name, value = next(iter(self.state.metrics.items()))
        return -value if name in _HIGHER_IS_BETTER else value

    def _score_batch(self) -> None:
        output = self.state.output
        scores = self.scores(output[CommonKeys.PRED], *output[CommonKeys.LABEL])
        for name, value in ({"loss": scores} if isinstance(scores, Tensor) else scores).items():
            self._values[name].append(value.float().expand(len(output[CommonKeys.IMAGE])))

    def _average(self) -> None:
        means = {name: torch.cat(values).nanmean().item() for name, values in self._values.items()}
        self.state.metrics = {name: mean for name, mean in means.items() if not math.isnan(mean)} or means
