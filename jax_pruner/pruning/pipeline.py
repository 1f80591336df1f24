"""Streams encoded trajectories through the prefill, in blocks, and hands results back in order."""

import collections
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from jax_pruner.encoding.encoder import Encoded
from jax_pruner.encoding.gathering import OutputTokens, by_output
from jax_pruner.encoding.packing import aligned, pack, row_lengths
from jax_pruner.pruning.blocks import one_ahead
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
        for block in one_ahead(self._blocks(items)):
            results = self.run_block([encoded for _, encoded in block], fields)
            yield from zip((item for item, _ in block), results, strict=True)

    def run_block(
        self, block: list[Encoded], fields: Sequence[str]
    ) -> Iterator[dict[int, OutputTokens]]:
        """Packs these trajectories together. The same block always makes the same batches."""
        by_line = "line_features" in fields  # Then one token of each line is all that is kept.
        wanted = [encoded.at_line_ends() for encoded in block] if by_line else block
        results = iter(self.prefill(block, wanted, fields))
        return (by_output(encoded, results) for encoded in wanted)

    @property
    def row_tokens(self) -> int:
        return max(aligned(self.window_tokens), _ROW_TOKENS)

    def _blocks(
        self, items: Iterable[tuple[Item, Encoded]]
    ) -> Iterator[list[tuple[Item, Encoded]]]:
        rows = _BLOCK_BATCHES * self.prefiller.rows_per_batch
        block, tokens = [], 0
        for item, encoded in items:
            block.append((item, encoded))
            tokens += sum(len(segment.token_ids) for segment in encoded.segments)
            if tokens >= rows * self.row_tokens or len(block) >= 4 * rows:
                yield block
                block, tokens = [], 0
        if block:
            yield block

    def prefill(
        self, block: list[Encoded], wanted: list[Encoded], fields: Sequence[str]
    ) -> list[list[np.ndarray]]:
        """For each segment in order, the fields at the tokens that it marks in `wanted`."""
        marks = [segment.lines for encoded in wanted for segment in encoded.segments]
        segments = [(s, encoded.line_counts) for encoded in block for s in encoded.segments]
        results: list[list[np.ndarray]] = [[] for _ in segments]
        running: collections.deque[Any] = collections.deque()

        def finish_oldest() -> None:
            fetch, places, size = running.popleft()
            arrays = fetch()
            for item, row, start in places:
                lines = marks[item]
                results[item] = [array[row, start + np.flatnonzero(lines >= 0)] for array in arrays]
                self.tokens_prefilled += len(lines)
                size -= len(lines)
            self.padding_tokens += size
            self.on_batch()

        lengths = row_lengths(self.row_tokens)
        for batch, places in pack(segments, lengths, self.prefiller.rows_per_batch):
            running.append((self.prefiller.start(batch, fields), places, batch.token_ids.size))
            if len(running) > self.prefiller.lanes:
                finish_oldest()
        while running:
            finish_oldest()
        return results
