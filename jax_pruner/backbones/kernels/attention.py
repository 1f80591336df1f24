"""Causal attention within packed segments."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jax_pruner.backbones.layers.linear import product

BLOCK = 128
_MASKED = -1e30


def attend(
    q: Float[Array, "B T H E"],
    k: Float[Array, "B T K E"],
    v: Float[Array, "B T K E"],
    positions: Int[Array, "B T"],
) -> Float[Array, "B T H E"]:
    """A query at position p of its segment sees itself and the p keys before it.

    Each block of queries reads only as far back as its segment goes, so a packed row costs the
    sum of its segments. A segment that starts on a block edge gets the same arithmetic wherever
    it lies. T is a multiple of BLOCK, and the queries come already scaled.
    """
    rows, length, heads, size = q.shape
    kv_heads, blocks = k.shape[2], rows * length // BLOCK
    spans = _spans(length)
    # Query heads fold onto their key head, which makes one tall product of several short ones.
    q = q.reshape(blocks, BLOCK, kv_heads, -1, size).transpose(0, 2, 3, 1, 4)
    k, v = (x.reshape(rows * length, kv_heads, -1).swapaxes(0, 1) for x in (k, v))
    k, v = (jnp.pad(x, ((0, 0), (spans[-1], 0), (0, 0))) for x in (k, v))

    def over_span(span: int, q: Array, positions: Array, end: Array) -> Array:
        keys, values = (jax.lax.dynamic_slice_in_dim(x, end - span, span, axis=1) for x in (k, v))
        distance = jnp.arange(span - BLOCK, span)[:, None] - jnp.arange(span)
        bias = jnp.where((distance >= 0) & (distance <= positions[:, None]), 0, _MASKED)
        scores = product("KTE,KSE->KTS", q, keys) + jnp.tile(bias, (heads // kv_heads, 1))
        weights = jnp.exp(scores - scores.max(axis=-1, keepdims=True))
        mixed = product("KTS,KSE->KTE", weights.astype(values.dtype), values)
        return mixed / weights.sum(axis=-1, keepdims=True)

    def one_block(block: tuple[Array, Array, Array]) -> Array:
        reach = jnp.max(block[1] + BLOCK - jnp.arange(BLOCK))
        branches = [functools.partial(over_span, span) for span in spans]
        return jax.lax.switch(jnp.sum(reach > jnp.array(spans)), branches, *block)

    ends = spans[-1] + BLOCK * jnp.arange(1, blocks + 1)
    q = q.reshape(blocks, kv_heads, -1, size)
    mixed = jax.lax.map(one_block, (q, positions.reshape(blocks, BLOCK), ends))
    return mixed.reshape(blocks, heads, BLOCK, -1).swapaxes(1, 2).reshape(rows, length, heads, -1)


def _spans(length: int) -> list[int]:
    """The key counts to compile for: whole blocks, at most a quarter more than the last."""
    spans = [BLOCK]
    while spans[-1] < length:
        spans.append(spans[-1] + max(BLOCK, 2 ** (spans[-1].bit_length() - 3)))
    return spans
