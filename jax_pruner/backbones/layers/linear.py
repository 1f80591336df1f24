"""A frozen projection in float32, bfloat16 or int8."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int8

from jax_pruner.backbones.config import Precision


class Linear(nnx.Module):
    """Takes and returns float32; only the product runs at `precision`.

    At int8, weights have a scale per output and activations a scale per token, so a token's
    result never depends on the others in its batch.
    """

    def __init__(self, inputs: int, outputs: int, precision: Precision, bias: bool) -> None:
        self.weight = nnx.Param(jnp.zeros((outputs, inputs), precision))
        self.scale = nnx.Param(jnp.ones(outputs)) if precision == "int8" else None
        self.bias = nnx.Param(jnp.zeros(outputs)) if bias else None

    def __call__(self, x: Float[Array, "... I"]) -> Float[Array, "... O"]:
        weight = self.weight[...]
        if self.scale is None:
            y = product("...I,OI->...O", x.astype(weight.dtype), weight)
        else:
            x, token_scale = quantise(x)
            y = jnp.einsum("...I,OI->...O", x, weight, preferred_element_type=jnp.int32)
            y = y * token_scale[..., None] * self.scale[...]
        return y if self.bias is None else y + self.bias[...]


def product(formula: str, a: Float[Array, "..."], b: Float[Array, "..."]) -> Float[Array, "..."]:
    """An einsum summed in float32. Float32 operands stay exact, which a TPU's default is not."""
    precision = jax.lax.Precision.HIGHEST if a.dtype == jnp.float32 else None
    return jnp.einsum(formula, a, b, precision=precision, preferred_element_type=jnp.float32)


def quantise(x: Float[Array, "*rows I"]) -> tuple[Int8[Array, "*rows I"], Float[Array, "*rows"]]:
    """Symmetric int8, with the scale that restores each row."""
    x = x.astype(jnp.float32)
    largest = jnp.maximum(jnp.abs(x).max(axis=-1), 1e-30)
    return jnp.round(x * (127 / largest)[..., None]).astype(jnp.int8), largest / 127
