"""Flash attention in Pallas: one program per head and block of queries."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton
from jaxtyping import Array, Float

from jax_pruner.backbones.kernels.attention import MASKED, Visibility
from jax_pruner.backbones.kernels.numerics import product
from jax_pruner.backbones.kernels.triton import pad_to_tile

_TILE_BYTES = 16 * 1024  # Keeps a program within the 99 KB of shared memory of smaller GPUs.


def attend(
    q: Float[Array, "B T H E"],
    k: Float[Array, "B K S E"],
    v: Float[Array, "B K S V"],
    visible: Visibility,
    sinks: Float[Array, "H"] | None,
) -> Float[Array, "B T H V"]:
    (rows, length, heads, _), value_size = q.shape, v.shape[-1]
    group = heads // k.shape[1]
    q, k, v = pad_to_tile(q), pad_to_tile(k), pad_to_tile(v)
    block = min(64, max(16, _TILE_BYTES // (q.shape[-1] * q.dtype.itemsize)))

    def by_query(size: int) -> pl.BlockSpec:
        return pl.BlockSpec((None, block, None, size), lambda t, h, b: (b, t, h, 0))

    def by_key_head(x: Array) -> pl.BlockSpec:
        return pl.BlockSpec((None, None, *x.shape[2:]), lambda t, h, b: (b, h // group, 0, 0))

    bounds = pl.BlockSpec((None, block), lambda t, h, b: (b, t))
    sink = pl.BlockSpec((1,), lambda t, h, b: (h,))
    sinks = jnp.full(heads, MASKED, jnp.float32) if sinks is None else sinks
    mixed = pl.pallas_call(
        functools.partial(_flash, block=block),
        out_shape=jax.ShapeDtypeStruct((rows, length, heads, v.shape[-1]), jnp.float32),
        grid=(length // block, heads, rows),
        in_specs=[by_query(q.shape[-1]), by_key_head(k), by_key_head(v), bounds, bounds, sink],
        out_specs=by_query(v.shape[-1]),
        compiler_params=triton.CompilerParams(num_warps=4, num_stages=2),
        name="flash_attention",
    )(q, k, v, visible.own_key - visible.reach, visible.own_key, sinks)
    return mixed[..., :value_size]


def _flash(*refs: Any, block: int) -> None:
    q_ref, k_ref, v_ref, first_ref, last_ref, sink_ref, out_ref = refs
    q, first, last = q_ref[...], first_ref[...], last_ref[...]

    def add_keys(step: Array, partial: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        top, total, mixed = partial
        keys, index = pl.ds(step * block, block), step * block + jnp.arange(block)[None, :]
        seen = (index >= first[:, None]) & (index <= last[:, None])
        scores = jnp.where(seen, product("TE,SE->TS", q, k_ref[keys, :]), MASKED)
        new_top = jnp.maximum(top, scores.max(axis=1))
        weights, faded = jnp.exp(scores - new_top[:, None]), jnp.exp(top - new_top)
        added = product("TS,SV->TV", weights.astype(q.dtype), v_ref[keys, :])
        return new_top, total * faded + weights.sum(axis=1), mixed * faded[:, None] + added

    sink = (jnp.broadcast_to(sink_ref[...], (block,)), jnp.ones(block), jnp.zeros(out_ref.shape))
    steps = (first.min() // block, last.max() // block + 1)
    _, total, mixed = jax.lax.fori_loop(*steps, add_keys, sink)
    out_ref[...] = mixed / total[:, None]
