"""Grouped-query self-attention."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from jax_pruner.backbones.config import BackboneConfig, Precision
from jax_pruner.backbones.kernels.attention import attend
from jax_pruner.backbones.layers.linear import Linear
from jax_pruner.backbones.layers.norm import RMSNorm
from jax_pruner.backbones.layers.rotary import Angles, rotate


class Attention(nnx.Module):
    def __init__(self, config: BackboneConfig, precision: Precision) -> None:
        width, size = config.width, config.head_size
        self.q_proj = Linear(width, config.num_heads * size, precision, config.qkv_bias)
        self.k_proj = Linear(width, config.num_kv_heads * size, precision, config.qkv_bias)
        self.v_proj = Linear(width, config.num_kv_heads * size, precision, config.qkv_bias)
        self.o_proj = Linear(config.num_heads * size, width, precision, config.output_bias)
        self.q_norm = RMSNorm(size, config.norm_epsilon) if config.qk_norm else None
        self.k_norm = RMSNorm(size, config.norm_epsilon) if config.qk_norm else None
        self.head_size = size
        self.dtype = jnp.float32 if precision == "float32" else jnp.bfloat16

    def __call__(
        self, x: Float[Array, "B T D"], positions: Int[Array, "B T"], angles: Angles
    ) -> Float[Array, "B T D"]:
        by_head = (*x.shape[:2], -1, self.head_size)
        q, k, v = (linear(x).reshape(by_head) for linear in (self.q_proj, self.k_proj, self.v_proj))
        if self.q_norm and self.k_norm:
            q, k = self.q_norm(q), self.k_norm(k)
        q, k = rotate(q, angles) * self.head_size**-0.5, rotate(k, angles)
        mixed = attend(q.astype(self.dtype), k.astype(self.dtype), v.astype(self.dtype), positions)
        return self.o_proj(mixed.reshape(*x.shape[:2], -1))
