"""Root-mean-square normalisation."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float


class RMSNorm(nnx.Module):
    def __init__(self, size: int, epsilon: float) -> None:
        self.weight = nnx.Param(jnp.ones(size))
        self.epsilon = epsilon

    def __call__(self, x: Float[Array, "... D"]) -> Float[Array, "... D"]:
        return unit_rms(x, self.epsilon) * self.weight[...]


def unit_rms(x: Float[Array, "... D"], epsilon: float) -> Float[Array, "... D"]:
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + epsilon)
