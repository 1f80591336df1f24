"""The matrix products and rounding that layers and kernels share."""

import contextlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, UInt8

from jax_pruner.backbones.sharding import max_over


class Operand(NamedTuple):
    """Activations ready for a product. At int8, each token has the scale that restores it."""

    values: Array
    scale: Float[Array, "... 1"] | None

    def restore(self, y: Float[Array, "... O"]) -> Float[Array, "... O"]:
        return y if self.scale is None else y * self.scale


def operand(x: Float[Array, "... I"], dtype: DTypeLike, axis: str | None = None) -> Operand:
    """Rounds activations to `dtype`. Devices that split them along `axis` use the same scale."""
    if dtype != jnp.dtype("int8"):
        return Operand(x.astype(dtype), None)
    return Operand(*quantise(x, max_over(jnp.abs(x).max(axis=-1, keepdims=True), axis)))


def quantise(x: Any, largest: Any) -> tuple[Any, Any]:
    """Returns symmetric int8 values and their scale. Takes float32 arrays of NumPy or JAX."""
    largest = largest.clip(min=1e-30)
    return (x * (127 / largest)).round().astype("int8"), largest * (1 / 127)


def widen_fp8(bits: UInt8[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Decodes e4m3 through float16, which CPUs and all GPUs convert in hardware."""
    bits = bits.astype(jnp.uint16)
    half = ((bits & 0x7F) << 7) | ((bits & 0x80) << 8)
    return jax.lax.bitcast_convert_type(half, jnp.float16).astype(jnp.float32) * 256


def product(formula: str, a: Array, b: Array) -> Float[Array, "..."]:
    """An einsum summed in 32 bits. It stops accelerators from rounding float32 operands."""
    total = jnp.int32 if a.dtype == jnp.int8 else jnp.float32
    with exact_for(a.dtype):
        return jnp.einsum(formula, a, b, preferred_element_type=total).astype(jnp.float32)


def exact_for(dtype: DTypeLike) -> contextlib.AbstractContextManager[Any]:
    return jax.default_matmul_precision("highest" if dtype == jnp.float32 else "default")
