"""Caches and batches for training."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import psutil
import torch
from monai.data import CacheDataset, Dataset, PersistentDataset
from torch.utils.data import DataLoader

from monai_surfreg.data.manifests import Case

_MEMORY_SHARE = 0.4
_LONGEST_SHUFFLE = 2**16


class Counter(Protocol):
    """Anything that knows how many training steps are done."""

    step: int


class _TemporaryDiskCache(PersistentDataset):
    """MONAI's disk cache in a folder that lasts as long as the dataset, so that it is never stale."""

    def __init__(self, cases: Sequence[Case], transform: Any) -> None:
        self.folder = tempfile.TemporaryDirectory(prefix="monai_surfreg-")
        super().__init__(cases, transform, self.folder.name)


def cache_cases(
    cases: Sequence[Case] | Case | None, transform: Callable, max_bytes: float | None = None
) -> Dataset | None:
    """Preprocess each case once: into memory, or onto disk if they would take more than 40% of what is free."""
    if cases is None:
        return None
    cases = [cases] if isinstance(cases, dict) else cases
    item_bytes = sum(value.nbytes for value in transform(cases[0]).values() if isinstance(value, torch.Tensor))
    if item_bytes * len(cases) > (
        _MEMORY_SHARE * psutil.virtual_memory().available if max_bytes is None else max_bytes
    ):
        return _TemporaryDiskCache(cases, transform)
    return CacheDataset(cases, transform, num_workers=1, progress=False, copy_cache=False)


class StepBatchSampler:
    """Endless shuffled batches that depend only on the seed and the step, so that a resumed run meets the same data."""

    def __init__(self, size: int, batch_size: int, counter: Counter, seed: int = 0) -> None:
        self.size, self.batch_size, self.counter, self.seed = size, batch_size, counter, seed

    def __iter__(self) -> Iterator[list[int]]:
        length = min(self.size, _LONGEST_SHUFFLE)  # 2,000 scans have four million pairs
        done, skipped = divmod(self.counter.step * self.batch_size, length)
        shuffles = (
            np.random.default_rng([self.seed, n]).choice(self.size, length, replace=False)
            for n in itertools.count(done)
        )
        indices = itertools.islice(itertools.chain.from_iterable(shuffles), skipped, None)
        while True:
            yield [int(index) for index in itertools.islice(indices, self.batch_size)]


def training_loader(dataset: Any, batch_size: int, counter: Counter, seed: int = 0) -> DataLoader:
    """Batches from :class:`StepBatchSampler`, as plain tensors."""
    sampler = StepBatchSampler(len(dataset), batch_size, counter, seed)
    return DataLoader(dataset, batch_sampler=sampler, pin_memory=torch.cuda.is_available())
