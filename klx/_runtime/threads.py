"""Give each core its own work. Compiled code releases Python's lock, so threads are enough."""

import collections
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax

_Item = TypeVar("_Item")
_Value = TypeVar("_Value")


# In a worker thread: its share of the cores, and the flag that is set when its work is abandoned.
_worker = threading.local()


def cores() -> int:
    """The number of cores that this process may use; in a worker thread, its share of them."""
    own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    return getattr(_worker, "cores", len(own) if own else os.cpu_count() or 1)


def is_abandoned() -> bool:
    """Whether nobody waits for this thread's work any more, as after an error or Ctrl-C."""
    return any(flag.is_set() for flag in getattr(_worker, "flags", ()))


def in_threads(
    work: Callable[[_Item], _Value], items: Iterable[_Item], threads: int
) -> Iterator[_Value]:
    """Yield `work(item)` in order, never more than a few items ahead of the reader."""
    # JAX's dtype setting belongs to the calling thread.
    x64 = jax.dtypes.canonicalize_dtype(float) == "float64"
    share, flags = max(cores() // threads, 1), (*getattr(_worker, "flags", ()), threading.Event())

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
                yield started.popleft().result()
            if is_abandoned():
                raise CancelledError
        while started:
            yield started.popleft().result()
    finally:
        flags[-1].set()
        pool.shutdown(wait=False, cancel_futures=True)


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
