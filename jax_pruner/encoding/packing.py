"""Packs windows into rows of a few fixed lengths."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jax_pruner.encoding.template import Prompt

# Windows start on attention-block edges, so results do not depend on how they are packed.
ALIGNMENT = 128
_SHORTEST_ROW = 512


class TokenBatch(NamedTuple):
    token_ids: Int[np.ndarray, "B T"]
    segment_ids: Int[np.ndarray, "B T"]  # From 1; 0 is padding.
    line_ids: Int[np.ndarray, "B T"]  # A run of equal ids is one line; -1 is not scored.
    line_counts: Int[np.ndarray, "B T"]  # Of the whole output that the token is in.


class Slot(NamedTuple):
    """Where a window lies in a batch."""

    window: int
    row: int
    start: int


def plan_rows(sizes: Sequence[int], capacity: int) -> list[list[tuple[int, int]]]:
    """Best fit, largest first. Gives each row's (item, start) pairs, the fullest row first."""
    rows_by_space: dict[int, list[list[tuple[int, int]]]] = defaultdict(list)
    for item in sorted(range(len(sizes)), key=lambda item: -sizes[item]):
        size = aligned(sizes[item])
        fits = (free for free in range(size, capacity, ALIGNMENT) if rows_by_space[free])
        space = next(fits, capacity)
        row = rows_by_space[space].pop() if space < capacity else []
        rows_by_space[space - size].append([*row, (item, capacity - space)])
    return [row for space in sorted(rows_by_space) for row in rows_by_space[space]]


def row_lengths(capacity: int) -> list[int]:
    """The shapes that are compiled: the whole, three quarters of it, and its halvings."""
    lengths = [capacity]
    while lengths[-1] % (2 * _SHORTEST_ROW) == 0:
        lengths.append(lengths[-1] // 2)
    return lengths + [capacity * 3 // 4] * (len(lengths) > 2)


def pack(
    windows: Sequence[Prompt], lengths: Sequence[int], rows_per_batch: int
) -> Iterator[tuple[TokenBatch, list[Slot]]]:
    """Each batch takes the least of `lengths` that fits its rows."""
    sizes = [len(window.token_ids) for window in windows]
    rows = plan_rows(sizes, max(lengths))
    for first in range(0, len(rows), rows_per_batch):
        slots = [
            Slot(item, number, start)
            for number, row in enumerate(rows[first : first + rows_per_batch])
            for item, start in row
        ]
        used = max(start + sizes[item] for item, _, start in slots)
        length = min(length for length in lengths if length >= used)
        batch = TokenBatch(*np.zeros((4, rows_per_batch, length), np.int32))
        batch.line_ids[:] = -1
        for number, (item, row, start) in enumerate(slots, 1):
            window, at = windows[item], (row, slice(start, start + sizes[item]))
            lines_before = np.cumsum(ends := window.line_ends) - ends
            batch.token_ids[at], batch.segment_ids[at] = window.token_ids, number
            batch.line_ids[at] = np.where(window.lines >= 0, start + lines_before, -1)
            batch.line_counts[at] = window.line_counts
        yield batch, slots


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT
