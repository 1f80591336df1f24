"""Cuts a prompt into windows that fit the backbone, between lines and greedily from the start."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Int

from jax_pruner.encoding.template import Prompt
from jax_pruner.errors import PrunerError


@dataclass(frozen=True)
class Window:
    """What a backbone reads before each line.

    `history`: the chat so far. `pinned`: only the task, and the thought and call that led to the
    output. Under both, text that overflows goes on in a window that repeats the task.
    """

    rule: Literal["pinned", "history"] = "pinned"
    max_tokens: int = 2048
    task_tokens: int = 256
    call_tokens: int = 128  # The end of the calling turn; `pinned` only.
    overlap_tokens: int = 128  # Repeated from before a later window's start.
    squeeze: bool = False  # Whether outputs are shortened first, line for line; `pinned` only.

    def __post_init__(self) -> None:
        context = (self.task_tokens, self.call_tokens, self.overlap_tokens)
        if self.max_tokens < 128:
            raise PrunerError(f"max_tokens must be 128 or more, not {self.max_tokens}")
        if self.squeeze and self.rule != "pinned":
            raise PrunerError("squeeze needs the pinned rule: a history is read as it was sent")
        if min(context) < 0:
            raise PrunerError("task, call and overlap tokens cannot be negative")
        if sum(context) > 0.75 * self.max_tokens:
            raise PrunerError("task, call and overlap tokens may fill at most 3/4 of max_tokens")


def cut(
    prompt: Prompt,
    prefix_for: Callable[[int], Int[np.ndarray, "P"]],
    window: Window,
    wanted: Container[int],
) -> Iterator[Prompt]:
    """Windows in which each line of the wanted outputs is marked exactly once.

    The first starts where the prompt does; a later one starts with `prefix_for` its first output.
    Where the cuts fall depends neither on `wanted` nor on later text.
    """
    prompt = _shorten_lines(prompt, window.max_tokens // 2)
    starts, stops = _line_spans(prompt)
    line = 0
    while line < len(starts):
        if line == 0 and stops[0] <= window.max_tokens:
            pinned, begin = prompt.token_ids[:0], 0
        else:
            pinned = prefix_for(int(prompt.outputs[starts[line]]))
            pinned = pinned[: window.max_tokens - (stops[line] - starts[line])]
            spare = window.max_tokens - len(pinned) - (stops[line] - starts[line])
            unpinned = max(starts[line] - len(pinned), 0)
            begin = starts[line] - min(window.overlap_tokens, spare, unpinned)
        end_line = int(np.searchsorted(stops, begin + window.max_tokens - len(pinned), "right"))
        token_ids, outputs, lines, counts = (x[begin : stops[end_line - 1]] for x in prompt)
        marked = np.isin(outputs, [n for n in np.unique(outputs).tolist() if n in wanted])
        marked[: starts[line] - begin] = False
        if marked.any():
            end = np.flatnonzero(marked)[-1] + 1  # What follows can affect no score.
            unmarked = np.full(len(pinned), -1, np.int32)
            yield Prompt(
                np.concatenate([pinned, token_ids[:end]]),
                np.concatenate([unmarked, np.where(marked, outputs, -1)[:end]]),
                np.concatenate([unmarked, np.where(marked, lines, -1)[:end]]),
                np.concatenate([unmarked, counts[:end]]),
            )
        line = end_line


def _line_spans(prompt: Prompt) -> tuple[Int[np.ndarray, "N"], Int[np.ndarray, "N"]]:
    """The first token, and one past the last, of each output line that owns any."""
    changes = np.diff(prompt.lines, prepend=-2, append=-2) | np.diff(
        prompt.outputs, prepend=-2, append=-2
    )
    edges = np.flatnonzero(changes)
    in_output = prompt.lines[edges[:-1]] >= 0
    return edges[:-1][in_output], edges[1:][in_output]


def _shorten_lines(prompt: Prompt, limit: int) -> Prompt:
    """A line longer than `limit` is judged by its start, and keeps its line end."""
    starts, stops = _line_spans(prompt)
    too_long = stops - starts > limit
    keep = np.ones(len(prompt.token_ids), bool)
    for start, stop in zip(starts[too_long], stops[too_long], strict=True):
        keep[start + limit - 1 : stop - 1] = False
    return Prompt(*(column[keep] for column in prompt))
