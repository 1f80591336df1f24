"""Splash attention, with its table of blocks worked out on the device from the segments."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.experimental.pallas.ops.tpu.splash_attention import splash_attention_kernel as splash
from jax.experimental.pallas.ops.tpu.splash_attention.splash_attention_mask_info import MaskInfo
from jaxtyping import Array, Float

from jax_pruner.backbones.kernels.attention import Visibility
from jax_pruner.backbones.kernels.numerics import exact_for


def attend(
    q: Float[Array, "B T H E"],
    k: Float[Array, "B K S E"],
    v: Float[Array, "B K S V"],
    visible: Visibility,
    sinks: Float[Array, "H"] | None,
) -> Float[Array, "B T H V"]:
    """A fixed mask could neither skip other segments' blocks nor follow a growing cache."""
    length, key_count, window = q.shape[1], k.shape[2], visible.window
    largest = 256 if window and window <= 512 else 512
    q_block, k_block = math.gcd(length, largest), math.gcd(key_count, largest)
    steps = key_count // k_block
    if window:
        steps = min(steps, math.ceil((q_block + window - 2) / k_block) + 1)

    def one_row(row: tuple[Array, ...]) -> Array:
        q, k, v, own_key, positions, reach = row
        first = (own_key - reach).reshape(-1, q_block).min(axis=1, keepdims=True) // k_block
        last = own_key[q_block - 1 :: q_block, None] // k_block
        visited = first + jnp.arange(steps)
        table = MaskInfo(
            data_next=jnp.minimum(visited, last)[None],  # A repeated block is not fetched again.
            mask_next=None,
            block_mask=(visited <= last).astype(jnp.int32)[None],
            partial_mask_blocks=None,
            q_sequence=own_key,  # type: ignore
        )
        # A segment's id is the index of its first key. Only the first one can start in the cache.
        segments = own_key - positions
        cached = segments[0] - (jnp.arange(key_count) < segments[0])
        key_segments = jax.lax.dynamic_update_slice(cached, segments, own_key[:1])
        kernel = splash.SplashAttentionKernel(
            table,
            None,
            None,
            block_sizes=splash.BlockSizes(q_block, k_block),
            is_mqa=False,
            save_residuals=False,
            mask_value=splash.DEFAULT_MASK_VALUE,
            attn_logits_soft_cap=None,
            residual_checkpoint_name=None,
            mask_function=_causal(window),
            interpret=False,
        )
        with exact_for(q.dtype):
            return kernel(q, k, v, splash.SegmentIds(segments, key_segments), sinks=sinks)  # type: ignore

    rows = (q.swapaxes(1, 2), k, v, visible.own_key, visible.positions, visible.reach)
    return jax.lax.map(one_row, rows).swapaxes(1, 2).astype(jnp.float32)


@functools.cache
def _causal(window: int | None) -> Callable[[Array, Array], Array]:
    if window is None:
        return lambda query, key: key <= query
    return lambda query, key: (key <= query) & (key > query - window)
