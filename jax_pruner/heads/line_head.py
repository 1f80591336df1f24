"""The `line` head, which looks across an output's lines, with hints from the past only.

A causal state cannot see the lines after it, yet whether a header matters depends on them.
N lines, D backbone width, H head width, C hints, M members.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from jax_pruner.heads.base import Examples, Head, decide_in_rows
from jax_pruner.heads.features import LineFeatures
from jax_pruner.heads.hints.overlaps import OverlapHints
from jax_pruner.heads.layers import (
    NO_DROPOUT,
    Dropout,
    Statistic,
    gelu,
    layer_norm,
    linear,
    moments,
    run_means,
)
from jax_pruner.heads.manifest import Architecture

HINTS = OverlapHints.COUNT
MEMBERS, WIDTH = 3, 96
DISTANCES = (1, 2, 4, 8)
# An output's lines are alike, so in training they all lose the same state features.
_STATE_DROPOUT, _MASKS = 0.5, 32
# A hint that is all but constant in the sample may vary in use, and must not then be magnified.
_LEAST_HINT_DEVIATION = 0.05


class Mixer(nnx.Module):
    """Shows each line the two that are `distance` away, and its output's mean and maximum."""

    def __init__(self, distance: int, rngs: nnx.Rngs) -> None:
        self.distance = distance
        self.norm, self.mix = layer_norm(WIDTH, rngs), linear(5 * WIDTH, WIDTH, rngs)

    def __call__(self, x: Float[Array, "N H"], output_ids: Int[Array, "N"]) -> Float[Array, "N H"]:
        x, lines = self.norm(x), len(x)

        def neighbour(offset: int) -> Float[Array, "N H"]:
            index = jnp.arange(lines) + offset
            is_inside = (index >= 0) & (index < lines)
            is_inside &= jnp.roll(output_ids, -offset) == output_ids
            return jnp.where(is_inside[:, None], jnp.roll(x, -offset, axis=0), 0)

        before, after = neighbour(-self.distance), neighbour(self.distance)
        largest = jax.ops.segment_max(x, output_ids, lines)[output_ids]
        return gelu(self.mix(jnp.hstack([before, x, after, run_means(x, output_ids), largest])))


class Member(nnx.Module):
    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.from_states = linear(2 * width, WIDTH, rngs)
        self.from_hints = linear(HINTS, WIDTH, rngs)
        self.mixers = nnx.List([Mixer(distance, rngs) for distance in DISTANCES])
        self.norm = layer_norm(WIDTH, rngs)
        self.hidden, self.logit = linear(WIDTH, WIDTH, rngs), linear(WIDTH, 1, rngs)

    def __call__(
        self,
        features: Float[Array, "N H"],
        hints: Float[Array, "N C"],
        output_ids: Int[Array, "N"],
        dropout: Dropout = NO_DROPOUT,
    ) -> Float[Array, "N"]:
        output_ids %= len(output_ids)  # Padding becomes an output of its own.
        x = dropout(gelu(features + self.from_hints(hints)))
        for mixer in self.mixers:
            x += dropout(mixer(x, output_ids))
        return self.logit(dropout(gelu(self.hidden(self.norm(x)))))[:, 0]


class LineHead(Head):
    """The mean of a few members that learn apart. Their weights are stacked on a first axis.

    Outputs lie end to end, with ids from 0; -1 is padding.
    """

    unit = "line"
    hints = OverlapHints
    member_count = MEMBERS

    def __init__(self, width: int, architecture: Architecture, rngs: nnx.Rngs) -> None:
        self.mean = Statistic(jnp.zeros((2, width)))
        self.deviation = Statistic(jnp.ones((2, width)))
        self.hint_mean = Statistic(jnp.zeros(HINTS))
        self.hint_deviation = Statistic(jnp.ones(HINTS))
        keys = jax.random.split(rngs.params(), MEMBERS)
        self.members = jax.vmap(lambda key: Member(width, nnx.Rngs(key)))(keys)

    @jax.default_matmul_precision("highest")  # Float32 on a TPU too.
    def __call__(
        self,
        pooled: Float[Array, "N 2 D"],
        hints: Float[Array, "N C"],
        output_ids: Int[Array, "N"],
        dropout: Dropout = NO_DROPOUT,
    ) -> Float[Array, "M N"]:
        """Each member's logits, from each line's mean state and last state."""
        states, hints = self._standard_states(pooled), self._standard_hints(hints)

        def logits(member: Member, number: Int[Array, ""]) -> Float[Array, "N"]:
            own = dropout.fork(number)
            masks = own(jnp.ones((_MASKS, states.shape[1])), _STATE_DROPOUT)
            features = member.from_states(states * masks[output_ids % _MASKS])
            return member(features, hints, output_ids, own)

        return jax.vmap(logits)(self.members, jnp.arange(MEMBERS))

    @jax.default_matmul_precision("highest")
    def read(
        self, states: Float[Array, "T D"], line_ids: Int[Array, "T"], line_counts: Int[Array, "T"]
    ) -> Float[Array, "T M H"]:
        x = self._standard_states(jnp.stack([run_means(states, line_ids), states], axis=1))
        features = jax.vmap(lambda member: member.from_states(x), out_axes=1)(self.members)
        return features.astype(jnp.float16)

    def decide(self, outputs: Sequence[LineFeatures]) -> list[Float[np.ndarray, "N"]]:
        return decide_in_rows(_score, self, outputs)

    def training_logits(
        self, examples: Examples, outputs: int, dropout: Dropout
    ) -> Float[Array, "M N"]:
        return self(examples.states, examples.hints, examples.output_ids, dropout)

    def standardise(self, sample: Callable[[], Iterable[Any]]) -> None:
        self.mean[...], self.deviation[...] = moments((x.states for x in sample()), self.mean.shape)
        self.hint_mean[...], deviation = moments((x.hints for x in sample()), self.hint_mean.shape)
        self.hint_deviation[...] = np.maximum(deviation, _LEAST_HINT_DEVIATION)

    def shift(self, past_only: float, with_hindsight: float) -> None:
        assert self.members.logit.bias is not None
        self.members.logit.bias[...] -= past_only

    @jax.default_matmul_precision("highest")
    def score(
        self,
        features: Float[Array, "N M H"],
        hints: Float[Array, "N C"],
        output_ids: Int[Array, "N"],
    ) -> Float[Array, "N"]:
        each = jax.vmap(Member.__call__, in_axes=(0, 1, None, None))
        return each(self.members, features, self._standard_hints(hints), output_ids).mean(axis=0)

    def _standard_states(self, pooled: Float[Array, "N 2 D"]) -> Float[Array, "N 2*D"]:
        x = (pooled.astype(jnp.float32) - self.mean[...]) / self.deviation[...]
        return x.reshape(len(x), -1)

    def _standard_hints(self, hints: Float[Array, "N C"]) -> Float[Array, "N C"]:
        return (hints - self.hint_mean[...]) / self.hint_deviation[...]


@jax.jit
def _score(head: LineHead, *inputs: Array) -> Float[Array, "N"]:
    return head.score(*inputs)
