"""Qwen3-Next's linear attention: a short convolution, then the gated delta rule."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jax_pruner.backbones.chunks import Chunk, distance_from, last_tokens
from jax_pruner.backbones.compiling import unfused
from jax_pruner.backbones.config import DeltaNetConfig, NormConfig, Precision
from jax_pruner.backbones.kernels.delta_rule import Gates, delta_rule
from jax_pruner.backbones.layers.linear import Linear, float_type
from jax_pruner.backbones.layers.norm import RMSNorm
from jax_pruner.backbones.sharding import local_index, local_size, parameter


class Recurrence(NamedTuple):
    recent: Float[Array, "B K taps-1 channels"]  # The convolution's last inputs.
    state: Float[Array, "B H E V"]


class Convolution(nnx.Module):
    """A causal depthwise convolution that does not look past the start of a token's segment."""

    def __init__(self, config: DeltaNetConfig) -> None:
        self.key_heads, self.key_width = config.key_heads, config.key_heads * config.key_size
        channels = 2 * self.key_width + config.heads * config.value_size
        self.weight = parameter((channels, 1, config.taps))

    def __call__(
        self, x: Float[Array, "B taps-1+T K channels"], chunk: Chunk
    ) -> Float[Array, "B T K channels"]:
        # The weights list all queries, all keys, then all values, but `x` is grouped by key head.
        taps, length, heads = self.weight.shape[-1], chunk.positions.shape[1], x.shape[2]
        parts = jnp.split(self.weight[...], [self.key_width, 2 * self.key_width])
        weight = jnp.concatenate([part.reshape(self.key_heads, -1, taps) for part in parts], axis=1)
        weight = jax.lax.dynamic_slice_in_dim(weight, local_index("heads") * heads, heads)
        weight = unfused(jnp.moveaxis(weight, -1, 0), chunk.platform)
        age = chunk.positions[..., None, None]
        terms = (
            jnp.where(age >= taps - 1 - tap, x[:, tap : tap + length], 0) * weight[tap]
            for tap in range(taps)
        )
        return sum(terms, start=jnp.zeros(()))


class GatedDeltaNet(nnx.Module):
    """The checkpoint groups both input projections by key head, so a mesh splits them by it."""

    def __init__(
        self, config: DeltaNetConfig, width: int, norm: NormConfig, precision: Precision
    ) -> None:
        keys, values = config.key_heads * config.key_size, config.heads * config.value_size
        self.config = config
        self.in_proj_qkvz = Linear(width, 2 * keys + 2 * values, precision, splits="heads")
        # An error in the decay compounds over a whole history, so its projection is never int8.
        self.in_proj_ba = Linear(width, 2 * config.heads, float_type(precision), splits="heads")
        self.conv1d = Convolution(config)
        self.A_log = parameter((config.heads,), "heads")
        self.dt_bias = parameter((config.heads,), "heads")
        self.norm = RMSNorm(config.value_size, NormConfig(norm.epsilon))  # This one has no offset.
        self.out_proj = Linear(values, width, precision, joins="heads")

    def __call__(
        self, x: Float[Array, "B T D"], chunk: Chunk, cache: Recurrence | None
    ) -> tuple[Float[Array, "B T D"], Recurrence | None]:
        (rows, length, _), size = x.shape, self.config.key_size
        recent, state = cache or self.empty_cache(rows, length)
        key_heads, history, channels = recent.shape[1:]
        projected = self.in_proj_qkvz(x).reshape(rows, length, key_heads, -1)
        qkv, z = jnp.split(projected, [channels], axis=-1)
        qkv = jnp.concatenate([recent.swapaxes(1, 2), qkv], axis=1)
        q, k, v = jnp.split(jax.nn.silu(self.conv1d(qkv, chunk)), [size, 2 * size], -1)
        q, k = _unit_length(q) * size**-0.5, _unit_length(k)
        v = v.reshape(rows, length, -1, self.config.value_size)
        q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))

        mixed, state = delta_rule(q, k, v, self._gates(x, chunk), state, chunk.platform)
        mixed = self.norm(mixed).swapaxes(1, 2).reshape(z.shape) * jax.nn.silu(z)
        cache = cache and Recurrence(last_tokens(qkv.swapaxes(1, 2), history, chunk.filled), state)
        return self.out_proj(mixed.reshape(rows, length, -1)), cache

    def empty_cache(self, rows: int, capacity: int) -> Recurrence:
        config = self.config
        heads, key_heads = (local_size(n, "heads") for n in (config.heads, config.key_heads))
        channels = 2 * config.key_size + heads // key_heads * config.value_size
        return Recurrence(
            recent=jnp.zeros((rows, key_heads, config.taps - 1, channels)),
            state=jnp.zeros((rows, heads, config.key_size, config.value_size)),
        )

    def _gates(self, x: Float[Array, "B T D"], chunk: Chunk) -> Gates:
        """Padding gets gates that leave the state unchanged, so a later chunk can continue it."""
        tokens, group = x.shape[:2], self.config.heads // self.config.key_heads
        projected = self.in_proj_ba(x).reshape(*tokens, -1, 2, group)
        b, a = (projected[..., part, :].reshape(*tokens, -1) for part in (0, 1))
        log_decay = -jnp.exp(self.A_log[...]) * jax.nn.softplus(a + self.dt_bias[...])
        log_decay, beta = (
            jnp.where(chunk.real[..., None], gate, 0).swapaxes(1, 2)
            for gate in (log_decay, jax.nn.sigmoid(b))
        )
        age = distance_from(chunk.real & (chunk.positions == 0)).astype(jnp.float32)
        return Gates(log_decay, beta, jnp.broadcast_to(age[:, None], beta.shape))


def _unit_length(x: Float[Array, "... E"]) -> Float[Array, "... E"]:
    return x * jax.lax.rsqrt(jnp.sum(x * x, axis=-1, keepdims=True) + 1e-6)
