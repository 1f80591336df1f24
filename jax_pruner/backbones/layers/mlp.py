"""The gated feed-forward network."""

import jax
from flax import nnx
from jaxtyping import Array, Float

from jax_pruner.backbones.chunks import Chunk
from jax_pruner.backbones.config import Precision
from jax_pruner.backbones.layers.linear import Linear


class GatedMLP(nnx.Module):
    def __init__(
        self, width: int, inner_width: int, precision: Precision, bias: bool = False
    ) -> None:
        self.gate_proj = Linear(width, inner_width, precision, bias, splits="inner")
        self.up_proj = Linear(width, inner_width, precision, bias, splits="inner")
        self.down_proj = Linear(inner_width, width, precision, bias, joins="inner")

    def __call__(
        self, x: Float[Array, "... D"], chunk: Chunk | None = None
    ) -> Float[Array, "... D"]:
        """Takes `chunk` only so that it can be called like a mixture of experts."""
        return self.down_proj(jax.nn.silu(self.gate_proj(x)) * self.up_proj(x))
