"""Cuts a stream into blocks, and overlaps the work on one item with that on the next."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def in_blocks[Item](
    items: Iterable[Item], size_of: Callable[[Item], int], limit: int, *, may_exceed: bool = True
) -> Iterator[list[Item]]:
    """Lists of consecutive items, each ending with the item that reaches `limit`.

    Unless `may_exceed`, an item that would pass the limit starts the next list instead. The cuts
    depend on the items alone, so reruns and other hosts make the same ones.
    """
    block, size = list[Item](), 0
    for item in items:
        added = size_of(item)
        if block and not may_exceed and size + added > limit:
            yield block
            block, size = [], 0
        block.append(item)
        if (size := size + added) >= limit:
            yield block
            block, size = [], 0
    if block:
        yield block


def prepared_ahead[Item, Prepared](
    items: Iterable[Item], prepare: Callable[[Item], Prepared]
) -> Iterator[Prepared]:
    """As `map`, but the next item is prepared in a thread while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        waiting = None
        for item in items:
            ready, waiting = waiting, pool.submit(prepare, item)
            if ready:
                yield ready.result()
        if waiting:
            yield waiting.result()


def read_ahead[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Fetches the next item in a daemon thread, so that a blocked pipe cannot prevent an exit."""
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
