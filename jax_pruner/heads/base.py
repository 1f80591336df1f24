"""What every kind of head does, so that no caller needs to know which kind it has.

T tokens, N lines, D backbone width, C hints, M members that are trained side by side.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from jax_pruner.encoding.packing import pack
from jax_pruner.encoding.template import Prompt
from jax_pruner.errors import PrunerError
from jax_pruner.heads.features import LineFeatures
from jax_pruner.heads.hints import Hints
from jax_pruner.heads.layers import NO_DROPOUT, Dropout
from jax_pruner.heads.manifest import Unit

SHORTEST_WINDOW = 512  # A lone window is padded to this times a power of 2, so few shapes compile.
_PADDED_LINES = (128, 512, 2048)  # The sizes of row that are compiled.


class Examples(NamedTuple):
    """Labelled outputs, end to end. R counts their tokens or their lines, by the head's `unit`."""

    states: Float[Array, "*B R S D"]  # A token has one state. A line has its mean and its last.
    hints: Float[Array, "*B R C"]
    labels: Bool[Array, "*B R"]
    line_counts: Int[Array, "*B R"]
    line_ids: Int[Array, "*B R"]  # A run of equal ids is one line.
    output_ids: Int[Array, "*B R"]  # From 0; -1 is padding.


class Head(nnx.Module):
    unit: ClassVar[Unit]  # What it gives a logit for.
    hints: ClassVar[type[Hints]] = Hints
    needs_states: ClassVar[bool] = True
    member_count: int = 1
    sample_size: ClassVar[int] = 256  # How many outputs `standardise` should see.

    def read(
        self, states: Float[Array, "T D"], line_ids: Int[Array, "T"], line_counts: Int[Array, "T"]
    ) -> Float[Array, "T *F"]:
        """The reading stage, run within the prefill. A line's values lie at its last token."""
        raise NotImplementedError

    def decide(self, outputs: Sequence[LineFeatures]) -> list[Float[np.ndarray, "N"]]:
        """The deciding stage: a logit for each line."""
        raise NotImplementedError

    def training_logits(
        self, examples: Examples, outputs: int, dropout: Dropout
    ) -> Float[Array, "M R"]:
        """Each member's logits, for examples of at most so many `outputs`."""
        raise NotImplementedError

    def predicted_logits(self, examples: Examples, outputs: int) -> Float[Array, "R"]:
        return self.training_logits(examples, outputs, NO_DROPOUT).mean(axis=0)

    def standardise(self, sample: Callable[[], Iterable[Any]]) -> None:
        """Measures its inputs' means and deviations, on some training outputs' states and hints."""
        raise NotImplementedError

    def shift(self, past_only: float, with_hindsight: float) -> None:
        """Makes these logits the new zero, each in its mode."""
        raise NotImplementedError

    def line_votes(self, values: Float[Array, "*B T *F"]) -> Float[Array, "*B T"]:
        """From the result of `read`, the logit of each token's line, if that alone decides it."""
        raise PrunerError("this head judges a line by its whole output, so a prefill has no masks")

    def compile(self, width: int) -> None:
        """Compiles whatever `decide` runs, for a backbone of this width."""
        ids = np.zeros(1, np.int32)
        row = jax.eval_shape(_read, self, np.zeros((1, width), np.float32), ids, ids)
        for size in _PADDED_LINES:
            values, hints = (
                np.zeros((size, *row.shape[1:]), row.dtype),
                np.zeros((size, self.hints.COUNT), np.float32),
            )
            self.decide([LineFeatures(values, np.ones(size, bool), hints)])

    def read_window(
        self, states: Float[np.ndarray, "T D"], window: Prompt
    ) -> Float[np.ndarray, "N *F"]:
        """As `read`, for states that are at hand. Gives the values at the window's line ends."""
        size = max(SHORTEST_WINDOW, 1 << (len(states) - 1).bit_length())
        ((batch, _),) = pack([window], [size], 1)
        padded = np.pad(np.asarray(states, np.float32), [(0, size - len(states)), (0, 0)])
        values = _read(self, padded, batch.line_ids[0], batch.line_counts[0])
        return np.asarray(values)[np.flatnonzero(window.line_ends)]


def decide_in_rows(
    decide: Callable[..., Float[Array, "N"]], head: Head, outputs: Sequence[LineFeatures]
) -> list[Float[np.ndarray, "N"]]:
    """Lays outputs end to end, and calls `decide(head, values, hints, output_ids)` once."""
    counts = [len(output.values) for output in outputs]
    spare = min(size for size in _PADDED_LINES if size >= sum(counts)) - sum(counts)
    ids = np.pad(np.repeat(np.arange(len(outputs)), counts), (0, spare), constant_values=-1)
    values, _, hints = (
        np.concatenate([*parts, np.zeros((spare, *parts[0].shape[1:]), parts[0].dtype)])
        for parts in zip(*outputs, strict=True)
    )
    # A value that is not finite must spoil its own output, and no other in the row.
    is_sound = np.isfinite(values).all(axis=(1, 2))
    values[~is_sound] = 0
    logits = np.where(is_sound, decide(head, values, hints, ids), np.nan)
    return np.split(logits, np.cumsum(counts))[:-1]


@jax.jit
def _read(head: Head, *inputs: Array) -> Array:
    return head.read(*inputs)
