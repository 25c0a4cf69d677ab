"""Give each core its own work. Compiled code releases Python's lock, so threads are enough."""

import collections
import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

import jax

_Item = TypeVar("_Item")
_Value = TypeVar("_Value")


class _Worker(threading.local):
    """A worker's share of the cores, and the flags that are set when its work is abandoned."""

    cores = 0
    flags: tuple[threading.Event, ...] = ()


_worker = _Worker()


def cores() -> int:
    """Return the number of cores that this process may use; in a worker thread, its share."""
    own = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return _worker.cores or own or 1


def is_abandoned() -> bool:
    """Say whether nobody waits for this thread's work any more, as after an error or Ctrl-C."""
    return any(flag.is_set() for flag in _worker.flags)


def in_threads(
    work: Callable[[_Item], _Value], items: Iterable[_Item], threads: int
) -> Iterator[_Value]:
    """Yield `work(item)` in order, never more than a few items ahead of the reader."""
    # JAX's dtype setting belongs to the calling thread.
    x64 = jax.dtypes.canonicalize_dtype(float) == "float64"
    share, flags = max(cores() // threads, 1), (*_worker.flags, threading.Event())

    def in_worker(item: _Item) -> _Value:
        _worker.cores, _worker.flags = share, flags
        with jax.enable_x64(x64):
            return work(item)

    pool = ThreadPoolExecutor(threads, thread_name_prefix="klx")
    started: collections.deque[Future[_Value]] = collections.deque()
    try:
        for item in items:
            started.append(pool.submit(in_worker, item))
            if len(started) > 4 * threads:
                yield _result_of(started.popleft())
            if is_abandoned():
                raise CancelledError
        while started:
            yield _result_of(started.popleft())
    finally:
        flags[-1].set()
        pool.shutdown(wait=False, cancel_futures=True)


def _result_of(future: Future[_Value]) -> _Value:
    # On Windows, Ctrl-C cannot interrupt a wait that has no timeout.
    while not wait([future], timeout=0.1).done:
        pass
    return future.result()


class Memo:
    """Values that are computed once, however many threads ask at the same moment."""

    def __init__(self, capacity: float = float("inf")) -> None:
        self._capacity, self._lock = capacity, threading.Lock()
        self._slots = collections.OrderedDict[Hashable, tuple[threading.Lock, list[Any]]]()

    def get(self, key: Hashable, compute: Callable[[], _Value]) -> _Value:
        with self._lock:
            lock, held = self._slots.setdefault(key, (threading.Lock(), []))
            self._slots.move_to_end(key)
            if len(self._slots) > self._capacity:
                self._slots.popitem(last=False)
        with lock:
            if not held:
                held.append(compute())
            return held[0]
