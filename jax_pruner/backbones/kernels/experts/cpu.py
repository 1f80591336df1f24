"""Runs a few tiles of similar size at a time, as a batched product with little padding."""

import functools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jax_pruner.backbones.kernels.experts import (
    ExpertWeights,
    Matrices,
    Routing,
    Tiles,
    add_tiles,
)
from jax_pruner.backbones.kernels.numerics import Operand, product, widen_fp8

_HEIGHTS = (16, 32, 48, 64, 96, 128, 192)
# One small expert is too little work to share between threads, and many large ones leave the cache.
_BATCH_WEIGHTS, _LARGEST_BATCH = 2**21, 16


def mix_experts(x: Operand, routing: Routing, experts: ExpertWeights) -> Float[Array, "N D"]:
    count, *matrix = experts.gate.weight.shape[1:]
    batch = max(2, min(_BATCH_WEIGHTS // math.prod(matrix), _LARGEST_BATCH, count // 4))
    tiles = routing.tiles(_HEIGHTS[-1], multiple=batch)
    tallest_first = jnp.argsort(-tiles.size).reshape(-1, batch)

    def one_batch(height: int, total: Array, some: Tiles) -> Array:
        multiply = functools.partial(_multiply, which=experts.layer * count + some.expert)
        return add_tiles(total, x, routing, experts, some, height, multiply)

    def step(index: Array, total: Array) -> Array:
        some = Tiles(*(values[tallest_first[index]] for values in tiles))
        branches = [functools.partial(one_batch, height) for height in _HEIGHTS]
        return jax.lax.switch(jnp.sum(some.size[0] > jnp.array(_HEIGHTS)), branches, total, some)

    batches = -(-jnp.count_nonzero(tiles.size) // batch)
    return jax.lax.fori_loop(0, batches, step, jnp.zeros(x.values.shape))


def _multiply(x: Array, matrices: Matrices, which: Int[Array, "tiles"]) -> Float[Array, "N O"]:
    """Multiplies each tile by matrix `which`, an index into the experts of all layers."""

    def take(stack: Array) -> Array:
        return stack.reshape(-1, *stack.shape[2:]).at[which].get(mode="promise_in_bounds")

    weight, scale = jax.tree.map(take, matrices)
    if weight.dtype == jnp.uint8:
        blocks = widen_fp8(weight).reshape(*weight.shape[:2], scale.shape[1], -1)
        blocks *= scale.swapaxes(1, 2)[..., None]
        weight, scale = blocks.reshape(weight.shape).astype(x.dtype), None
    y = product("XTI,XOI->XTO", x.reshape(len(which), -1, x.shape[-1]), weight)
    return (y if scale is None else y * scale).reshape(len(x), -1)
