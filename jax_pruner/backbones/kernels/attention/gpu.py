"""Flash attention in Triton, with one program for each head and block of queries."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import triton
import triton.language as tl
from jaxtyping import Array, Float

from jax_pruner.backbones.kernels.attention import MASKED, Visibility
from jax_pruner.backbones.kernels.launch import launch, pad_to_tile

_LOG2_E = tl.constexpr(1.4426950408889634)  # A GPU has an instruction for 2 ** x, but not e ** x.


class Tiling(NamedTuple):
    queries: int
    keys: int
    warps: int
    stages: int


def _tiling(q: Float[Array, "B T H E"]) -> Tiling:
    """Keeps a program within the 99 KB of shared memory that smaller GPUs have."""
    if q.dtype == jnp.float32:
        return Tiling(32, 16 if q.shape[-1] > 128 else 32, 4, 2)
    if q.shape[-1] > 128:
        return Tiling(64, 32, 4, 2)
    return Tiling(128, 64, 8, 3) if q.shape[-1] > 64 else Tiling(64, 64, 4, 3)


def attend(
    q: Float[Array, "B T H E"],
    k: Float[Array, "B K S E"],
    v: Float[Array, "B K S V"],
    visible: Visibility,
    sinks: Float[Array, "H"] | None,
) -> Float[Array, "B T H V"]:
    (rows, length, heads, key_size), value_size = q.shape, v.shape[-1]
    # Triton's tiles are powers of two. Keys such as MiMo's, of 192, are cut in two and not padded.
    extra = key_size // 3 if key_size in (48, 96, 192) else 0
    if not extra:
        q, k = pad_to_tile(q), pad_to_tile(k)
    v, tiling = pad_to_tile(v), _tiling(q)
    mixed = launch(
        flash_attention,
        q,
        k,
        v,
        visible.own_key - visible.reach,
        visible.own_key,
        jnp.full(heads, MASKED, jnp.float32) if sinks is None else sinks,
        length,
        k.shape[2],
        out_type=jax.ShapeDtypeStruct((rows, length, heads, v.shape[-1]), v.dtype),
        grid=(heads, length // tiling.queries, rows),
        num_warps=tiling.warps,
        num_stages=tiling.stages,
        H=heads,
        K=k.shape[1],
        E=q.shape[-1] - extra,
        EXTRA=extra,
        V=v.shape[-1],
        T=tiling.queries,
        S=tiling.keys,
    )
    return mixed[..., :value_size].astype(jnp.float32)


@triton.jit
def flash_attention(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    first_keys: tl.tensor,
    last_keys: tl.tensor,
    sinks: tl.tensor,
    length: int,
    key_count: int,
    output: tl.tensor,
    H: tl.constexpr,
    K: tl.constexpr,
    E: tl.constexpr,
    EXTRA: tl.constexpr,
    V: tl.constexpr,
    T: tl.constexpr,
    S: tl.constexpr,
) -> None:
    """Attends from T queries to S keys at a time. A key has E + EXTRA dimensions."""
    head, row = tl.program_id(0), tl.program_id(2).to(tl.int64)
    # Later queries see more keys, so they start first and the short programs fill the gaps.
    tokens = (row + 1) * length - (tl.program_id(1) + 1) * T + tl.arange(0, T)
    first, last = tl.load(first_keys + tokens)[:, None], tl.load(last_keys + tokens)[:, None]
    q += (tokens[:, None] * H + head) * (E + EXTRA)
    queries = tl.load(q + tl.arange(0, E))
    if EXTRA:
        extra_queries = tl.load(q + E + tl.arange(0, EXTRA))
    head_start = (row * K + head // (H // K)) * key_count
    k, v = k + head_start * (E + EXTRA), v + head_start * V

    # The softmax so far: the largest score, and the sums of weights and of weighted values.
    top = tl.zeros((T,), tl.float32) + tl.load(sinks + head) * _LOG2_E
    total, mixed = tl.full((T,), 1, tl.float32), tl.zeros((T, V), tl.float32)
    # Every query sees all the keys between the middle two edges, so that part needs no mask.
    inner = tl.cdiv(tl.max(first), S)
    edges = (tl.min(first) // S, inner, max(inner, (tl.min(last) + 1) // S), tl.max(last) // S + 1)
    for part in tl.static_range(3):
        for block in range(edges[part], edges[part + 1]):
            index = block * S + tl.arange(0, S)
            keys = k + index[None, :] * (E + EXTRA)
            scores = tl.dot(queries, tl.load(keys + tl.arange(0, E)[:, None]), None, "ieee")
            if EXTRA:
                extra_keys = tl.load(keys + E + tl.arange(0, EXTRA)[:, None])
                scores = tl.dot(extra_queries, extra_keys, scores, "ieee")
            if part != 1:
                scores = tl.where((index >= first) & (index <= last), scores, float("-inf"))
            new_top = tl.maximum(top, tl.max(scores, 1) * _LOG2_E)
            weights, fade = tl.exp2(scores * _LOG2_E - new_top[:, None]), tl.exp2(top - new_top)
            values = tl.load(v + index[:, None] * V + tl.arange(0, V))
            mixed = tl.dot(weights.to(values.dtype), values, mixed * fade[:, None], "ieee")
            top, total = new_top, total * fade + tl.sum(weights, 1)
    tl.store(output + (tokens[:, None] * H + head) * V + tl.arange(0, V), mixed / total[:, None])
