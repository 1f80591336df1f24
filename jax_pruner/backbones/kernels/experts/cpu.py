"""One tile at a time, as plain products that are no taller than the tile needs."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jax_pruner.backbones.kernels.experts import (
    ExpertWeights,
    Matrices,
    Routing,
    Tiles,
    add_tiles,
)
from jax_pruner.backbones.kernels.numerics import Operand, product, widen_fp8

_HEIGHTS = (16, 32, 48, 64, 96, 128, 192)


def mix_experts(x: Operand, routing: Routing, experts: ExpertWeights) -> Float[Array, "N D"]:
    tiles = routing.tiles(_HEIGHTS[-1])

    def one_tile(height: int, total: Array, tile: Tiles) -> Array:
        multiply = functools.partial(_multiply, at=(experts.layer, tile.expert))
        return add_tiles(total, x, routing, experts, tile, height, multiply)

    def step(index: Array, total: Array) -> Array:
        tile = Tiles(*(values[index] for values in tiles))
        branches = [functools.partial(one_tile, height) for height in _HEIGHTS]
        return jax.lax.switch(jnp.sum(tile.size > jnp.array(_HEIGHTS)), branches, total, tile)

    return jax.lax.fori_loop(0, jnp.count_nonzero(tiles.size), step, jnp.zeros(x.values.shape))


def _multiply(x: Array, matrices: Matrices, at: tuple[Array, Array]) -> Float[Array, "T O"]:
    weight = matrices.weight[at]
    if matrices.scale is None:
        return product("TI,OI->TO", x, weight)
    scale = matrices.scale[at]
    if weight.dtype == jnp.int8:
        return product("TI,OI->TO", x, weight) * scale
    blocks = widen_fp8(weight).reshape(len(weight), len(scale), -1) * scale.T[..., None]
    return product("TI,OI->TO", x, blocks.reshape(weight.shape).astype(x.dtype))
