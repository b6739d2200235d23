"""Writing denoised planes in batches, on a second thread, while the next ones are computed."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from fastdenoise.pipeline.sources import Index
from fastdenoise.runtime.threads import get_thread_count

PlaneBatch = list[tuple[Index, np.ndarray]]

_MIN_BATCH_BYTES = 2**20  # passing small planes to the thread one by one would cost more than writing them
_MAX_PENDING_BATCHES = 2


def write_in_batches(
    write_batch: Callable[[PlaneBatch], None], planes: Iterator[tuple[Index, np.ndarray]]
) -> Generator[int, None, None]:
    """Write planes in order, on another thread if the thread limit allows one.

    Parameters
    ----------
    write_batch : callable
        Writes a list of `(index, plane)` pairs.
    planes : iterator
        The pairs, as from `Model.stream`.

    Yields
    ------
    int
        The number of planes in each batch.
    """
    pending: deque[Future[None]] = deque()
    batch, byte_count = PlaneBatch(), 0

    def write_after(batch: PlaneBatch, previous: Future[None] | None) -> None:
        if previous:
            previous.result()  # nothing is written after a failed batch
        write_batch(batch)

    with ThreadPoolExecutor(1, thread_name_prefix="fastdenoise-write") as executor:
        for index, plane in planes:
            batch.append((index, plane))
            byte_count += plane.nbytes
            if byte_count < _MIN_BATCH_BYTES:
                continue
            if get_thread_count() == 1:
                write_batch(batch)
            else:
                pending.append(executor.submit(write_after, batch, pending[-1] if pending else None))
            while len(pending) > _MAX_PENDING_BATCHES or (pending and pending[0].done()):
                pending.popleft().result()
            yield len(batch)
            batch, byte_count = [], 0
        for future in pending:
            future.result()
    if batch:
        write_batch(batch)
        yield len(batch)
