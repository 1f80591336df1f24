"""The head of SWE-Pruner Pro (arXiv 2607.18213): a keep-or-prune logit for each token."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from jax_pruner.head.layers import NO_DROPOUT, Dropout, Statistic, gelu, layer_norm, linear

LENGTH_EDGES = (2, 5, 10, 20, 50, 100, 200)


class TokenHead(nnx.Module):
    """`standardise` shifts and scales each feature first. The paper's head does not; it helps on
    middle layers, where a few features are far larger than the rest."""

    def __init__(
        self, width: int, *, length_embedding: bool, standardise: bool, rngs: nnx.Rngs
    ) -> None:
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
