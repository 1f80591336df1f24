"""Attention in blocks of queries, each over just as many keys as it needs."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jax_pruner.backbones.chunks import BLOCK
from jax_pruner.backbones.kernels.attention import MASKED, Visibility
from jax_pruner.backbones.kernels.numerics import product

# XLA fuses a whole softmax and its two products into one tiled kernel, which is the fastest way
# while a head's keys and values stay in cache. Longer spans are merged from pieces.
_CACHE_BYTES = 2 * 1024 * 1024
_PIECE = 512

# A softmax over some of the keys: the largest score, and the sums of weights and weighted values.
Partial = tuple[Float[Array, "K T 1"], Float[Array, "K T 1"], Float[Array, "K T V"]]


def attend(
    q: Float[Array, "B T H E"],
    k: Float[Array, "B K S E"],
    v: Float[Array, "B K S V"],
    visible: Visibility,
    sinks: Float[Array, "H"] | None,
) -> Float[Array, "B T H V"]:
    """Counts keys backwards from each block of queries.

    A segment that starts on a block edge therefore rounds the same way wherever it is packed.
    """
    rows, length, heads, size = q.shape
    (key_heads, key_count), blocks = k.shape[1:3], rows * length // BLOCK
    widest = min(key_count, visible.window - 1 + BLOCK) if visible.window else key_count
    cached = max(_PIECE, _CACHE_BYTES // ((size + v.shape[-1]) * k.dtype.itemsize))
    spans = _spans(min(widest, 1 << (cached.bit_length() - 1)))
    k, v = (x.swapaxes(0, 1).reshape(key_heads, rows * key_count, -1) for x in (k, v))
    k, v = (jnp.pad(x, ((0, 0), (spans[-1], 0), (0, 0))) for x in (k, v))

    def softmax(span: int, back: Array | int, q: Array, reach: Array, end: Array) -> Partial:
        start = end - back - span
        keys, values = (jax.lax.dynamic_slice_in_dim(x, start, span, axis=1) for x in (k, v))
        distance = back + jnp.arange(span - BLOCK, span)[:, None] - jnp.arange(span)
        bias = jnp.where((distance >= 0) & (distance <= reach[:, None]), 0, MASKED)
        scores = product("KTE,KSE->KTS", q, keys) + jnp.tile(bias, (heads // key_heads, 1))
        top = scores.max(axis=-1, keepdims=True)
        weights = jnp.exp(scores - top)
        mixed = product("KTS,KSV->KTV", weights.astype(values.dtype), values)
        return top, weights.sum(axis=-1, keepdims=True), mixed

    def finish(partial: Partial) -> Array:
        top, total, mixed = partial
        if sinks is not None:
            total += jnp.exp(jnp.repeat(sinks, BLOCK).reshape(top.shape) - top)
        return mixed / total

    def at_once(span: int, needed: Array, *block: Array) -> Array:
        return finish(softmax(span, 0, *block))

    def in_pieces(needed: Array, *block: Array) -> Array:
        def add_piece(piece: Array, partial: Partial) -> Partial:
            return _merge(partial, softmax(_PIECE, piece * _PIECE, *block))

        nearest = softmax(_PIECE, 0, *block)
        return finish(jax.lax.fori_loop(1, -(-needed // _PIECE), add_piece, nearest))

    def one_block(block: tuple[Array, Array, Array]) -> Array:
        q, reach, end = block
        # Query heads that share a key head are stacked, so they need only one product.
        q = q.swapaxes(0, 1).reshape(key_heads, -1, size)
        needed = jnp.max(reach + BLOCK - jnp.arange(BLOCK))
        branches: list[Callable[..., Array]] = [functools.partial(at_once, n) for n in spans]
        branches += [in_pieces] * (widest > spans[-1])
        mixed = jax.lax.switch(jnp.sum(needed > jnp.array(spans)), branches, needed, q, reach, end)
        return mixed.reshape(heads, BLOCK, -1).swapaxes(0, 1)

    ends = spans[-1] + BLOCK + key_count * jnp.arange(rows)[:, None] + visible.own_key[:, ::BLOCK]
    q = q.reshape(blocks, BLOCK, heads, size)
    mixed = jax.lax.map(one_block, (q, visible.reach.reshape(blocks, BLOCK), ends.ravel()))
    return mixed.reshape(rows, length, heads, -1)


def _merge(a: Partial, b: Partial) -> Partial:
    top = jnp.maximum(a[0], b[0])
    share_a, share_b = jnp.exp(a[0] - top), jnp.exp(b[0] - top)
    return top, a[1] * share_a + b[1] * share_b, a[2] * share_a + b[2] * share_b


def _spans(length: int) -> list[int]:
    """Returns the key counts to compile for. Each adds a block, or up to a quarter if more."""
    spans = [BLOCK]
    while spans[-1] < length:
        spans.append(spans[-1] + max(BLOCK, 2 ** (spans[-1].bit_length() - 3)))
    return spans
