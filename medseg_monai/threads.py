"""Ordered thread pools. Decoders and torch release the GIL, and threads need neither fork nor shared memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Barrier
from typing import TypeVar

import torch

from .errors import InputError, find_input_error

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_WORKERS = 4  # More would contend for the GIL, and each holds a case in memory.


def _create_pool(worker_count: int) -> ThreadPoolExecutor:
    """Return a pool whose workers divide this thread's torch threads among them."""
    thread_count, pool, started = torch.get_num_threads(), ThreadPoolExecutor(worker_count), Barrier(worker_count)

    def initialize_worker(_: int) -> None:
        torch.get_num_threads()  # A thread's first call initializes torch, which would undo the next line.
        torch.set_num_threads(thread_count // worker_count)
        started.wait()

    try:
        list(pool.map(initialize_worker, range(worker_count)))
    finally:
        started.abort()  # After Ctrl-C, workers would block forever.
        torch.set_num_threads(thread_count)  # Later threads inherit the count that was set last.
    return pool


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Generator[Result, None, None]:
    """Yield ``function(item)`` for each item, in order, with a bounded number of results pending."""
    worker_count = min(torch.get_num_threads(), MAX_WORKERS)
    pending: deque[Future[Result]] = deque()
    with _create_pool(worker_count) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > worker_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def capture_input_error(function: Callable[[Item], Result], item: Item) -> Result | InputError:
    """Return ``function(item)``, or the ``InputError`` that it raised."""
    try:
        return function(item)
    except Exception as error:
        if cause := find_input_error(error):
            # A new error, since the traceback would keep partly decoded pixels alive.
            return InputError(str(cause))
        raise


def read_ahead(read: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[tuple[Item, Result | InputError]]:
    """Yield each item with ``read(item)`` or the ``InputError`` that it raised, reading in threads."""
    return map_in_threads(lambda item: (item, capture_input_error(read, item)), items)
