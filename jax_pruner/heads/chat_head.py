"""The default head. It looks across an output's lines, with hints from the whole chat.

One network serves two modes: with hindsight, and with the past only. It also works with no
backbone. N lines, G outputs, D backbone width, H head width, C hints, M members.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from jax_pruner.heads.base import Examples, Head, decide_in_rows
from jax_pruner.heads.features import LineFeatures
from jax_pruner.heads.hints.chat import ChatHints
from jax_pruner.heads.layers import Dropout, Statistic, linear, moments, run_means
from jax_pruner.heads.manifest import Architecture

DISTANCES = (1, 2, 4, 8)
DOUBT = 1.5  # What is added to the logits, for each factor of e by which an output is too strange.
_USUAL_SHARE = 0.9  # Of the training outputs. These are not doubted at all.
_RIDGE = 0.01  # Keeps a hint that hardly varies from making an output seem strange.
_STATE_DROPOUT = 0.5
_LEAST_HINT_DEVIATION = 0.1
_OUTPUTS_AT_ONCE = 63


class Layout(NamedTuple):
    """Which output each line of a row is in. Padding is an output of its own, the last."""

    ids: Int[Array, "N"]
    membership: Float[Array, "N G"]

    @classmethod
    def of(cls, output_ids: Int[Array, "N"], outputs: int) -> Self:
        ids = output_ids % (outputs + 1)
        return cls(ids, jax.nn.one_hot(ids, outputs + 1))

    def means(self, x: Float[Array, "N H"]) -> Float[Array, "G H"]:
        return self.membership.T @ x / jnp.maximum(self.membership.sum(axis=0), 1)[:, None]

    def neighbours(self, x: Float[Array, "N H"], offset: int) -> Float[Array, "N H"]:
        """Zero where the line that is `offset` away is in another output."""
        reach = abs(offset)
        window = slice(reach + offset, reach + offset + len(x))
        is_inside = jnp.pad(self.ids, reach, constant_values=-1)[window] == self.ids
        return jnp.pad(x, ((reach, reach), (0, 0)))[window] * is_inside[:, None]

    def drop(self, x: Float[Array, "N H"], dropout: Dropout, rate: float | None = None) -> Array:
        """An output's lines are alike, so in training they all lose the same features."""
        return x * dropout(jnp.ones((self.membership.shape[1], x.shape[1])), rate)[self.ids]


class Mixer(nnx.Module):
    """Shows each line the two that are `distance` away, and its output's mean."""

    def __init__(self, width: int, distance: int, rngs: nnx.Rngs) -> None:
        self.distance = distance
        self.near, self.whole = linear(3 * width, width, rngs), linear(width, width, rngs)

    def __call__(self, x: Float[Array, "N H"], layout: Layout) -> Float[Array, "N H"]:
        x = _normalised(x)
        near = [layout.neighbours(x, -self.distance), x, layout.neighbours(x, self.distance)]
        whole = self.whole(layout.means(x))
        return jax.nn.relu(self.near(jnp.hstack(near)) + layout.membership @ whole)


class Member(nnx.Module):
    def __init__(self, state_width: int, width: int, rngs: nnx.Rngs) -> None:
        self.from_states = linear(2 * state_width, width, rngs) if state_width else None
        self.from_hints = linear(ChatHints.COUNT, width, rngs)
        self.mixers = nnx.List([Mixer(width, distance, rngs) for distance in DISTANCES])
        self.hidden, self.logit = linear(width, width, rngs), linear(width, 1, rngs)

    def project(self, states: Float[Array, "N 2*D"]) -> Float[Array, "N #H"]:
        return self.from_states(states) if self.from_states else jnp.zeros((len(states), 1))

    def __call__(
        self, projected: Float[Array, "N #H"], hints: Float[Array, "N C"], layout: Layout
    ) -> Float[Array, "N"]:
        x = jax.nn.relu(projected + self.from_hints(hints))
        for mixer in self.mixers:
            x += mixer(x, layout)
        return self.logit(jax.nn.relu(self.hidden(_normalised(x))))[:, 0]


class ChatHead(Head):
    """The mean of a few members that learn apart. Their weights are stacked on a first axis."""

    unit = "line"
    hints = ChatHints
    needs_states = False
    sample_size = 4096

    def __init__(self, width: int, architecture: Architecture, rngs: nnx.Rngs) -> None:
        self.member_count, forms = architecture.members, ChatHints.FORM_COUNT
        self.mean = Statistic(jnp.zeros((2, width)))
        self.deviation = Statistic(jnp.ones((2, width)))
        self.hint_mean = Statistic(jnp.zeros(ChatHints.COUNT))
        self.hint_deviation = Statistic(jnp.ones(ChatHints.COUNT))
        self.usual_form = Statistic(jnp.zeros(forms))
        self.whitening = Statistic(jnp.zeros((forms, forms)))
        # Calibration: with the past only, and with hindsight.
        self.offsets = Statistic(jnp.zeros(2))
        keys = jax.random.split(rngs.params(), architecture.members)
        self.members = jax.vmap(lambda key: Member(width, architecture.width, nnx.Rngs(key)))(keys)

    @jax.default_matmul_precision("highest")  # Float32 on a TPU too.
    def __call__(
        self, projected: Float[Array, "N M #H"], hints: Float[Array, "N C"], layout: Layout
    ) -> Float[Array, "N"]:
        has_hindsight, hints = hints[:, ChatHints.PAST_COUNT] > 0, self._standard_hints(hints)
        each = jax.vmap(Member.__call__, in_axes=(0, 1, None, None))
        logits = each(self.members, projected, hints, layout).mean(axis=0)
        offsets = jnp.where(has_hindsight, self.offsets[1], self.offsets[0])
        return logits + offsets + self._doubt(hints, layout)

    @jax.default_matmul_precision("highest")
    def project(self, pooled: Float[Array, "N 2 D"]) -> Float[Array, "N M #H"]:
        """From each line's mean state and last state."""
        x = self._standard_states(pooled)
        return jax.vmap(lambda member: member.project(x), out_axes=1)(self.members)

    def read(
        self, states: Float[Array, "T D"], line_ids: Int[Array, "T"], line_counts: Int[Array, "T"]
    ) -> Float[Array, "T M #H"]:
        pooled = jnp.stack([run_means(states, line_ids), states], axis=1)
        return self.project(pooled).astype(jnp.float16)

    def decide(self, outputs: Sequence[LineFeatures]) -> list[Float[np.ndarray, "N"]]:
        if self.members.from_states is None:
            outputs = [o._replace(values=self._no_values(len(o.hints))) for o in outputs]
        rows = itertools.batched(outputs, _OUTPUTS_AT_ONCE)
        return [logits for row in rows for logits in decide_in_rows(_decide, self, row)]

    def training_logits(
        self, examples: Examples, outputs: int, dropout: Dropout
    ) -> Float[Array, "M N"]:
        layout, hints = (
            Layout.of(examples.output_ids, outputs),
            self._standard_hints(examples.hints),
        )
        states = self._standard_states(examples.states)

        def logits(member: Member, number: Int[Array, ""]) -> Float[Array, "N"]:
            own = dropout.fork(number)
            projected = member.project(layout.drop(states, own, _STATE_DROPOUT))
            return member(projected, layout.drop(hints, own), layout)

        return jax.vmap(logits)(self.members, jnp.arange(self.member_count))

    def predicted_logits(self, examples: Examples, outputs: int) -> Float[Array, "N"]:
        layout = Layout.of(examples.output_ids, outputs)
        return self(self.project(examples.states), examples.hints, layout)

    def standardise(self, sample: Callable[[], Iterable[Any]]) -> None:
        states = (example.states for example in sample() if example.states.any())
        self.mean[...], self.deviation[...] = moments(states, self.mean.shape)
        mean, deviation = moments((example.hints for example in sample()), self.hint_mean.shape)
        # Hindsight that is missing stays zero, so those hints are scaled but not shifted.
        centre = mean * (np.arange(len(mean)) < ChatHints.PAST_COUNT)
        self.hint_mean[...] = centre
        self.hint_deviation[...] = np.hypot(deviation, mean - centre).clip(_LEAST_HINT_DEVIATION)

        means = jnp.array(np.stack([example.hints.mean(axis=0) for example in sample()]))
        forms = np.asarray(self._standard_hints(means), float)[:, : ChatHints.FORM_COUNT]
        forms -= (usual := forms.mean(axis=0))
        covariance = forms.T @ forms / len(forms) + _RIDGE * np.eye(len(usual))
        whitening = np.linalg.cholesky(np.linalg.inv(covariance))
        edge = np.quantile(np.linalg.norm(forms @ whitening, axis=1), _USUAL_SHARE)
        self.usual_form[...], self.whitening[...] = usual, whitening / max(edge, 1)

    def shift(self, past_only: float, with_hindsight: float) -> None:
        self.offsets[...] -= jnp.array([past_only, with_hindsight])

    def _doubt(self, hints: Float[Array, "N C"], layout: Layout) -> Float[Array, "N"]:
        """More is kept of an output whose form is far from those of the training outputs."""
        forms = layout.means(hints[:, : ChatHints.FORM_COUNT]) - self.usual_form[...]
        strangeness = jnp.linalg.norm(forms @ self.whitening[...], axis=1)
        return DOUBT * jnp.log(jnp.maximum(strangeness, 1))[layout.ids]

    def _no_values(self, lines: int) -> Float[np.ndarray, "N M 1"]:
        return np.zeros((lines, self.member_count, 1), np.float16)

    def _standard_states(self, pooled: Float[Array, "N 2 D"]) -> Float[Array, "N 2*D"]:
        """A training line from a store without states has zeros, and they stay zeros."""
        x = (pooled.astype(jnp.float32) - self.mean[...]) / self.deviation[...]
        return (x * (pooled != 0).any(axis=(1, 2), keepdims=True)).reshape(len(x), 2 * x.shape[2])

    def _standard_hints(self, hints: Float[Array, "N C"]) -> Float[Array, "N C"]:
        return (hints - self.hint_mean[...]) / self.hint_deviation[...]


@jax.jit
def _decide(head: ChatHead, projected: Array, hints: Array, output_ids: Array) -> Float[Array, "N"]:
    return head(projected, hints, Layout.of(output_ids, _OUTPUTS_AT_ONCE))


def _normalised(x: Float[Array, "N H"]) -> Float[Array, "N H"]:
    x -= x.mean(axis=-1, keepdims=True)
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-5)
