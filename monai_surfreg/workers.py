"""Working on several cases at once."""

from __future__ import annotations

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import torch


def free_memory(device: torch.device | None = None) -> float:
    """This process's share, in bytes, of what the machine has free; or what a GPU has, if that is less."""
    share = psutil.virtual_memory().available / int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(share, torch.cuda.mem_get_info(device)[0]) if device is not None and device.type == "cuda" else share


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Give this thread's tensor operations so many cores."""
    earlier = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(earlier)


@contextmanager
def worker_pool(most_workers: int) -> Iterator[ThreadPoolExecutor]:
    """A pool whose workers divide torch's threads among them. Jobs that have not begun are dropped on leaving.

    Reading, compressing and small tensor operations use one core each, so whole cases side by side beat one case
    on all cores.
    """
    threads = torch.get_num_threads()
    workers = max(min(most_workers, threads), 1)
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(threads // workers,))
    with torch_threads(threads):  # the workers' setting would otherwise pass to later threads
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)
