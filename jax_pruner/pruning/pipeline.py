"""Streams encoded trajectories through the prefill, in blocks, and hands results back in order."""

import collections
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from jax_pruner.encoding.encoder import Encoded
from jax_pruner.encoding.gathering import OutputTokens, by_output
from jax_pruner.encoding.packing import aligned, pack
from jax_pruner.pruning.prefill import Prefiller

Item = TypeVar("Item")

_ROW_TOKENS = 2048  # Shorter windows share rows of this length, which pack more tightly.
_BLOCK_BATCHES = 32  # More would pack a little tighter, and hold more in memory.


@dataclass
class Pipeline:
    prefiller: Prefiller
    window_tokens: int
    on_batch: Callable[[], object] = lambda: None
    tokens_prefilled: int = 0
    padding_tokens: int = 0

    def run(
        self, items: Iterable[tuple[Item, Encoded]], fields: Sequence[str]
    ) -> Iterator[tuple[Item, dict[int, OutputTokens]]]:
        """`items` is consumed in a thread, so reading and tokenising overlap the device."""
        for block in _one_ahead(self._blocks(items)):
            results = iter(self._prefill([encoded for _, encoded in block], fields))
            for item, encoded in block:
                yield item, by_output(encoded, results)

    @property
    def _row_tokens(self) -> int:
        return max(aligned(self.window_tokens), _ROW_TOKENS)

    def _blocks(
        self, items: Iterable[tuple[Item, Encoded]]
    ) -> Iterator[list[tuple[Item, Encoded]]]:
        rows = _BLOCK_BATCHES * self.prefiller.rows_per_batch
        block, tokens = [], 0
        for item, encoded in items:
            block.append((item, encoded))
            tokens += sum(len(segment.token_ids) for segment in encoded.segments)
            if tokens >= rows * self._row_tokens or len(block) >= 4 * rows:
                yield block
                block, tokens = [], 0
        if block:
            yield block

    def _prefill(self, block: list[Encoded], fields: Sequence[str]) -> list[list[np.ndarray]]:
        """For each segment in order, the fields at its marked tokens."""
        segments = [(s, encoded.line_counts) for encoded in block for s in encoded.segments]
        results: list[list[np.ndarray]] = [[] for _ in segments]
        running: collections.deque[Any] = collections.deque()

        def finish_oldest() -> None:
            result, places, size = running.popleft()
            arrays = self.prefiller.fetch(result, fields)
            for item, row, start in places:
                lines = segments[item][0].lines
                results[item] = [array[row, start + np.flatnonzero(lines >= 0)] for array in arrays]
                self.tokens_prefilled += len(lines)
                size -= len(lines)
            self.padding_tokens += size
            self.on_batch()

        for batch, places in pack(segments, self._row_tokens, self.prefiller.rows_per_batch):
            running.append((self.prefiller.start(batch), places, batch.token_ids.size))
            if len(running) > 1:
                finish_oldest()
        if running:
            finish_oldest()
        return results


def _one_ahead(items: Iterator[Item]) -> Iterator[Item]:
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
