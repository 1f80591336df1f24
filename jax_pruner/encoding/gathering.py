"""Regroups what was computed for each segment's tokens by the tool output that they are in."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jax_pruner.encoding.encoder import Encoded


class OutputTokens(NamedTuple):
    """One tool output's tokens, gathered from all its segments."""

    line_count: int
    lines: Int[np.ndarray, "T"]
    values: list[np.ndarray]  # Whatever was computed for them, each [T, ...].
    hints: Float[np.ndarray, "N C"]  # With no columns, if the encoder made none.


def by_output(encoded: Encoded, results: Iterator[list[np.ndarray]]) -> dict[int, OutputTokens]:
    """Takes one result per segment: arrays over its marked tokens."""
    pieces = collections.defaultdict(list)
    for segment, values in zip(encoded.segments, results, strict=False):
        marked = segment.lines >= 0
        outputs, columns = segment.outputs[marked], [segment.lines[marked], *values]
        for output in np.unique(outputs).tolist():
            pieces[output].append([column[outputs == output] for column in columns])
    gathered = {}
    for output, parts in pieces.items():
        lines, *values = map(np.concatenate, zip(*parts, strict=True))
        count = encoded.line_counts[output]
        hints = encoded.hints.get(output, np.empty((count, 0), np.float32))
        gathered[output] = OutputTokens(count, lines, values, hints)
    return gathered
