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
from jax_pruner.heads.layers import Dropout
from jax_pruner.heads.manifest import Unit

SHORTEST_WINDOW = 512  # A lone window is padded to this times a power of 2, so few shapes compile.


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
    member_count: ClassVar[int] = 1

    def read(
        self, states: Float[Array, "T D"], line_ids: Int[Array, "T"], line_counts: Int[Array, "T"]
    ) -> Float[Array, "T *F"]:
        """The reading stage, run within the prefill. A line's values lie at its last token."""
        raise NotImplementedError

    def decide(self, outputs: Sequence[LineFeatures]) -> list[Float[np.ndarray, "N"]]:
        """The deciding stage: a logit for each line."""
        raise NotImplementedError

    def training_logits(self, examples: Examples, dropout: Dropout) -> Float[Array, "M R"]:
        raise NotImplementedError

    def standardise(self, sample: Callable[[], Iterable[Any]]) -> None:
        """Measures its inputs' means and deviations, on some training outputs' states and hints."""
        raise NotImplementedError

    def shift(self, logit: float) -> None:
        """Makes this logit the new zero."""
        raise NotImplementedError

    def line_votes(self, values: Float[Array, "*B T *F"]) -> Float[Array, "*B T"]:
        """From the result of `read`, the logit of each token's line, if that alone decides it."""
        raise PrunerError("this head judges a line by its whole output, so a prefill has no masks")

    def compile(self) -> None:
        """Compiles whatever `decide` runs."""

    def read_window(
        self, states: Float[np.ndarray, "T D"], window: Prompt
    ) -> Float[np.ndarray, "N *F"]:
        """As `read`, for states that are at hand. Gives the values at the window's line ends."""
        size = max(SHORTEST_WINDOW, 1 << (len(states) - 1).bit_length())
        ((batch, _),) = pack([window], [size], 1)
        padded = np.pad(np.asarray(states, np.float32), [(0, size - len(states)), (0, 0)])
        values = _read(self, padded, batch.line_ids[0], batch.line_counts[0])
        return np.asarray(values)[np.flatnonzero(window.line_ends)]


@jax.jit
def _read(head: Head, *inputs: Array) -> Array:
    return head.read(*inputs)
