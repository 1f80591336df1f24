"""Cuts a stream into blocks, and overlaps the work on one block with that on the next."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from jax_pruner.trajectories.model import Trajectory

Item = TypeVar("Item")
Prepared = TypeVar("Prepared")

# For each row of a batch: some 45 batches. More would pack tighter, and lose more to a kill.
BLOCK_CHARS = 2**19
_OVERHEAD_CHARS = 256


def chars_in(trajectory: Trajectory | None) -> int:
    """A broken row counts too, so that a run of them cannot make one endless block."""
    return _OVERHEAD_CHARS + (sum(len(m.text) for m in trajectory.messages) if trajectory else 0)


def in_blocks(
    items: Iterable[Item], size_of: Callable[[Item], int], limit: int
) -> Iterator[list[Item]]:
    """Blocks depend on the input alone, so reruns and other hosts cut at the same places."""
    block, size = [], 0
    for item in items:
        block.append(item)
        if (size := size + size_of(item)) >= limit:
            yield block
            block, size = [], 0
    if block:
        yield block


def prepared_ahead(
    items: Iterable[Item], prepare: Callable[[Item], Prepared]
) -> Iterator[tuple[Item, Prepared]]:
    """Prepares the next item in a thread. `items` itself stays in the caller's thread."""
    with ThreadPoolExecutor(1) as pool:
        waiting = None
        for item in items:
            ready, waiting = waiting, (item, pool.submit(prepare, item))
            if ready:
                yield ready[0], ready[1].result()
        if waiting:
            yield waiting[0], waiting[1].result()


def one_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Fetches the next item in a daemon thread, which a blocked pipe cannot keep alive."""
    ready: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def fetch() -> None:
        try:
            ready.put(next(items))
        except BaseException as error:
            ready.put(error)

    threading.Thread(target=fetch, daemon=True).start()
    while not isinstance(item := ready.get(), BaseException):
        threading.Thread(target=fetch, daemon=True).start()
        yield item
    if not isinstance(item, StopIteration):
        raise item
