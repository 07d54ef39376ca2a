"""How every benchmark is timed."""

import itertools
import statistics
import time

import torch
from ignite.engine import Events


def now():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def median_seconds(work, repeats=5, warmups=1):
    for _ in range(warmups):
        work()
    marks = [now()]
    for _ in range(repeats):
        work()
        marks.append(now())
    return statistics.median(later - earlier for earlier, later in itertools.pairwise(marks))


class IterationTimer:
    """A handler that times whole iterations of a bundle's trainer, loading included, and then stops it."""

    def __init__(self, repeats, warmups=3):
        self.count, self.warmups, self.marks = repeats + warmups, warmups, []

    def attach(self, engine):
        """Follow the engine."""
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._mark)

    def _mark(self):
        self.marks.append(now())
        if len(self.marks) == self.count:
            steps = itertools.pairwise(self.marks[self.warmups - 1 :])
            print(f"\nseconds {statistics.median(later - earlier for earlier, later in steps)}")
            raise SystemExit(0)
