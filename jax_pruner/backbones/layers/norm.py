"""Root-mean-square normalisation."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jax_pruner.backbones.config import NormConfig
from jax_pruner.backbones.sharding import parameter


class RMSNorm(nnx.Module):
    def __init__(self, size: int, config: NormConfig) -> None:
        self.weight = parameter((size,))
        self.config = config

    def __call__(self, x: Float[Array, "... D"]) -> Float[Array, "... D"]:
        return unit_rms(x, self.config.epsilon) * (self.weight[...] + self.config.offset)


def unit_rms(x: Float[Array, "... D"], epsilon: float) -> Float[Array, "... D"]:
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + epsilon)
