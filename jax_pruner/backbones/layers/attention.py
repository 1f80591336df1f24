"""Grouped-query self-attention: global or sliding, with optional sinks and an output gate."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jax_pruner.backbones.chunks import BLOCK, Chunk, append_to_cache, last_tokens, round_up
from jax_pruner.backbones.compiling import unfused
from jax_pruner.backbones.config import AttentionConfig, NormConfig, Precision
from jax_pruner.backbones.kernels.attention import Visibility, attend
from jax_pruner.backbones.layers.linear import Linear, float_type
from jax_pruner.backbones.layers.norm import RMSNorm
from jax_pruner.backbones.layers.rotary import rotate
from jax_pruner.backbones.sharding import local_size, parameter


class KeyValues(NamedTuple):
    keys: Float[Array, "B K S E"]
    values: Float[Array, "B K S V"]


class Attention(nnx.Module):
    def __init__(
        self, config: AttentionConfig, width: int, norm: NormConfig, precision: Precision
    ) -> None:
        def by_head(heads: int, size: int) -> Linear:
            return Linear(width, heads * size, precision, config.qkv_bias, splits="heads")

        self.config, self.dtype = config, float_type(precision)
        self.q_proj = by_head(config.heads, config.key_size + config.gated * config.value_size)
        self.k_proj = by_head(config.key_heads, config.key_size)
        self.v_proj = by_head(config.key_heads, config.value_size)
        mixed_width = config.heads * config.value_size
        self.o_proj = Linear(mixed_width, width, precision, config.output_bias, joins="heads")
        self.q_norm = RMSNorm(config.key_size, norm) if config.qk_norm else None
        self.k_norm = RMSNorm(config.key_size, norm) if config.qk_norm else None
        self.attention_sink_bias = parameter((config.heads,), "heads") if config.sinks else None

    def __call__(
        self, x: Float[Array, "B T D"], chunk: Chunk, cache: KeyValues | None
    ) -> tuple[Float[Array, "B T D"], KeyValues | None]:
        config, tokens = self.config, x.shape[:2]
        heads, key_heads = (local_size(n, "heads") for n in (config.heads, config.key_heads))
        q, gate = jnp.split(self.q_proj(x).reshape(*tokens, heads, -1), [config.key_size], axis=-1)
        k = self.k_proj(x).reshape(*tokens, key_heads, -1)
        v = self.v_proj(x).reshape(*tokens, key_heads, -1) * config.value_scale
        if self.q_norm and self.k_norm:
            q, k = self.q_norm(q), self.k_norm(k)
        (q, k), angles = unfused((q, k), chunk.platform), chunk.angles[config.rotary]
        q, k = rotate(q, angles) * config.key_size**-0.5, rotate(k, angles)

        fresh = KeyValues(*(x.astype(self.dtype).swapaxes(1, 2) for x in (k, v)))
        seen, offset, cache = self._update_cache(fresh, chunk, cache)
        visible = Visibility(offset, chunk.positions, config.window)
        sinks = None if self.attention_sink_bias is None else self.attention_sink_bias[...]
        mixed = attend(q.astype(self.dtype), *seen, visible, sinks, chunk.platform)
        if config.gated:
            mixed *= jax.nn.sigmoid(gate)
        return self.o_proj(mixed.reshape(*tokens, -1)), cache

    def empty_cache(self, rows: int, capacity: int) -> KeyValues:
        """A sliding layer keeps only its window, however long the row."""
        config = self.config
        length = round_up(config.window - 1, BLOCK) if config.window else capacity
        shape = (rows, local_size(config.key_heads, "heads"), length)
        sizes = (config.key_size, config.value_size)
        return KeyValues(*(jnp.zeros((*shape, size), self.dtype) for size in sizes))

    def _update_cache(
        self, fresh: KeyValues, chunk: Chunk, cache: KeyValues | None
    ) -> tuple[KeyValues, Array, KeyValues | None]:
        """Returns the keys to attend to, the index of the first fresh one, and the new cache."""
        if cache is None:
            return fresh, jnp.zeros_like(chunk.cached), None
        if self.config.window is None:
            cache = jax.tree.map(
                lambda old, new: append_to_cache(old, new, chunk.cached), cache, fresh
            )
            return cache, chunk.cached, cache
        length = cache.keys.shape[2]
        seen = jax.tree.map(lambda old, new: jnp.concatenate([old, new], axis=2), cache, fresh)
        cache = jax.tree.map(lambda x: last_tokens(x, length, chunk.filled), seen)
        return seen, jnp.full_like(chunk.cached, length), cache
