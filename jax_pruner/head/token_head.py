"""The head of SWE-Pruner Pro (arXiv 2607.18213): a keep-or-prune logit for each token."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

LENGTH_EDGES = (2, 5, 10, 20, 50, 100, 200)


class Statistic(nnx.Variable):
    """Measured on the training set once, and not trained."""


class TokenHead(nnx.Module):
    """`standardise` shifts and scales each feature first. The paper's head does not; it helps on
    middle layers, where a few features are far larger than the rest."""

    def __init__(
        self, width: int, *, length_embedding: bool, standardise: bool, rngs: nnx.Rngs
    ) -> None:
        def linear(outputs: int) -> nnx.Linear:
            # PyTorch's initial range, with which the paper's learning rate was chosen.
            uniform = nnx.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
            return nnx.Linear(width, outputs, kernel_init=uniform, rngs=rngs)

        self.mean = Statistic(jnp.zeros(width)) if standardise else None
        self.deviation = Statistic(jnp.ones(width)) if standardise else None
        buckets = len(LENGTH_EDGES) + 1
        self.length_embedding = nnx.Param(jnp.zeros((buckets, width))) if length_embedding else None
        self.norm = nnx.LayerNorm(width, epsilon=1e-5, use_fast_variance=False, rngs=rngs)
        self.first, self.second, self.logit = linear(width), linear(width), linear(1)

    @jax.default_matmul_precision("highest")  # Float32 on a TPU too.
    def __call__(
        self,
        states: Float[Array, "... D"],
        line_counts: Int[Array, "..."],
        dropout: float = 0.0,
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, "..."]:
        x = states.astype(jnp.float32)
        if self.mean is not None and self.deviation is not None:
            x = (x - self.mean[...]) / self.deviation[...]
        if self.length_embedding is not None:
            bucket = (line_counts[..., None] > jnp.array(LENGTH_EDGES)).sum(axis=-1)
            # A product, because a gather's gradient is a slow scatter.
            x += jax.nn.one_hot(bucket, len(LENGTH_EDGES) + 1) @ self.length_embedding[...]
        x = self.norm(x)
        for index, linear in enumerate((self.first, self.second)):
            x = jax.nn.gelu(linear(x), approximate=False)
            if dropout and key is not None:
                x = drop(x, dropout, jax.random.fold_in(key, index))
        return self.logit(x)[..., 0]

    def shift_logits(self, amount: float) -> None:
        assert self.logit.bias is not None
        self.logit.bias.set_value(self.logit.bias[...] + amount)


def drop(x: Float[Array, "... D"], rate: float, key: PRNGKeyArray) -> Float[Array, "... D"]:
    kept = jax.random.bernoulli(key, 1 - rate, x.shape)
    return jnp.where(kept, x / (1 - rate), 0)
