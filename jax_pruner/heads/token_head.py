"""The head of SWE-Pruner Pro (arXiv 2607.18213): a keep-or-prune logit for each token."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from jax_pruner.heads.base import Examples, Head
from jax_pruner.heads.features import LineFeatures, voted_logits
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

LENGTH_EDGES = (2, 5, 10, 20, 50, 100, 200)


class TokenHead(Head):
    """A line is kept when most of its tokens are.

    `standardise` shifts and scales each feature first. The paper's head does not; it helps on
    middle layers, where a few features are far larger than the rest.
    """

    unit = "token"

    def __init__(self, width: int, architecture: Architecture, rngs: nnx.Rngs) -> None:
        standardise, length_embedding = architecture.standardise, architecture.length_embedding
        self.mean = Statistic(jnp.zeros(width)) if standardise else None
        self.deviation = Statistic(jnp.ones(width)) if standardise else None
        buckets = len(LENGTH_EDGES) + 1
        self.length_embedding = nnx.Param(jnp.zeros((buckets, width))) if length_embedding else None
        self.norm = layer_norm(width, rngs)
        self.first, self.second = linear(width, width, rngs), linear(width, width, rngs)
        self.logit = linear(width, 1, rngs)

    @jax.default_matmul_precision("highest")  # Float32 on a TPU too.
    def __call__(
        self,
        states: Float[Array, "... D"],
        line_counts: Int[Array, "..."],
        dropout: Dropout = NO_DROPOUT,
    ) -> Float[Array, "..."]:
        x = states.astype(jnp.float32)
        if self.mean is not None and self.deviation is not None:
            x = (x - self.mean[...]) / self.deviation[...]
        if self.length_embedding is not None:
            bucket = (line_counts[..., None] > jnp.array(LENGTH_EDGES)).sum(axis=-1)
            # A product, because a gather's gradient is a slow scatter.
            x += jax.nn.one_hot(bucket, len(LENGTH_EDGES) + 1) @ self.length_embedding[...]
        x = dropout(gelu(self.first(self.norm(x))))
        x = dropout(gelu(self.second(x)))
        return self.logit(x)[..., 0]

    def read(
        self, states: Float[Array, "T D"], line_ids: Int[Array, "T"], line_counts: Int[Array, "T"]
    ) -> Float[Array, "T 2"]:
        """Each token's line's vote, and its own logit."""
        logits = self(states, line_counts)
        # One logit that is not finite would be outvoted, and the fault would go unseen.
        is_sound = jnp.isfinite(run_means(logits[:, None], line_ids)[:, 0])
        return jnp.stack([jnp.where(is_sound, vote(logits, line_ids), jnp.nan), logits], axis=-1)

    def decide(self, outputs: Sequence[LineFeatures]) -> list[Float[np.ndarray, "N"]]:
        return [voted_logits(output) for output in outputs]

    def line_votes(self, values: Float[Array, "*B T 2"]) -> Float[Array, "*B T"]:
        return values[..., 0]

    def training_logits(
        self, examples: Examples, outputs: int, dropout: Dropout
    ) -> Float[Array, "1 T"]:
        return self(examples.states[:, 0], examples.line_counts, dropout)[None]

    def standardise(self, sample: Callable[[], Iterable[Any]]) -> None:
        if self.mean is not None and self.deviation is not None:
            self.mean[...], self.deviation[...] = moments(
                (x.states for x in sample()), self.mean.shape
            )

    def shift(self, past_only: float, with_hindsight: float) -> None:
        assert self.logit.bias is not None
        self.logit.bias[...] -= past_only


def vote(logits: Float[Array, "*B T"], line_ids: Int[Array, "*B T"]) -> Float[Array, "*B T"]:
    """Gives each token the (n // 2 + 1)-th largest logit among its line's n.

    That logit reaches a threshold exactly when more than half of the line's do, so one number
    stands for the majority vote at every threshold. A line is a run of equal ids.
    """
    axis, length = logits.ndim - 1, logits.shape[-1]
    index = jnp.arange(length)
    is_first = line_ids != jnp.roll(line_ids, 1, axis)
    is_last = line_ids != jnp.roll(line_ids, -1, axis)
    start = jax.lax.cummax(jnp.where(is_first, index, 0), axis)
    stop = jax.lax.cummin(jnp.where(is_last, index + 1, length), axis, reverse=True)
    _, negated = jax.lax.sort((start, -logits), num_keys=2)
    return -jnp.take_along_axis(negated, (start + stop) // 2, axis)
