"""Grouped products: megablox for float weights, and a Pallas kernel for 8-bit ones."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas.ops.tpu.megablox.gmm import gmm
from jaxtyping import Array, Float

from jax_pruner.backbones.kernels.experts import (
    ExpertWeights,
    Matrices,
    Routing,
    Tiles,
    mix_in_rounds,
)
from jax_pruner.backbones.kernels.numerics import Operand, exact_for, product

_HEIGHT = 128
_TILE_BYTES = 2 * 1024 * 1024  # Of weights. Two are in flight, within 16 MiB of VMEM.


def mix_experts(x: Operand, routing: Routing, experts: ExpertWeights) -> Float[Array, "N D"]:
    grouped_product = _megablox if experts.gate.scale is None else _scaled_product
    return mix_in_rounds(x, routing, experts, _HEIGHT, grouped_product)


def _megablox(x: Array, matrices: Matrices, layer: Array, tiles: Tiles) -> Float[Array, "N O"]:
    weight = matrices.weight
    count, outputs, inputs = weight.shape[1:]
    sizes = jnp.zeros(count, jnp.int32).at[tiles.expert].add(_HEIGHT * (tiles.size > 0))
    with exact_for(x.dtype):
        return gmm(
            x,
            weight.reshape(-1, outputs, inputs),
            sizes,
            tiling=(_HEIGHT, inputs, _strip(weight)),
            group_offset=-layer * count,  # Group g reads matrix g - offset: this layer's.
            transpose_rhs=True,
        )


def _scaled_product(
    x: Array, matrices: Matrices, layer: Array, tiles: Tiles
) -> Float[Array, "N O"]:
    """Megablox takes no 8-bit weights, and widening them first would be five times the traffic."""
    weight, scale = matrices
    assert scale is not None
    (outputs, inputs), strip = weight.shape[2:], _strip(weight)
    grid = pltpu.PrefetchScalarGridSpec(
        num_scalar_prefetch=2,
        # Tiles vary fastest, so those of one expert share a fetch of its weights.
        grid=(outputs // strip, jnp.count_nonzero(tiles.size)),
        in_specs=[
            pl.BlockSpec((_HEIGHT, inputs), lambda o, t, *_: (t, 0)),
            pl.BlockSpec((None, None, strip, inputs), lambda o, t, n, e: (n[0], e[t], o, 0)),
            pl.BlockSpec(
                (None, None, scale.shape[2], strip), lambda o, t, n, e: (n[0], e[t], 0, o)
            ),
        ],
        out_specs=pl.BlockSpec((_HEIGHT, strip), lambda o, t, *_: (t, o)),
    )
    return pl.pallas_call(
        _scaled_kernel,
        out_shape=jax.ShapeDtypeStruct((len(x), outputs), jnp.float32),
        grid_spec=grid,
        compiler_params=pltpu.CompilerParams(dimension_semantics=("parallel", "arbitrary")),
        name="scaled_grouped_product",
    )(layer[None], tiles.expert, x, weight, scale)


def _scaled_kernel(*refs: Any) -> None:
    _, _, x, weight, scale, output = refs
    blocks = scale.shape[0]
    total, size = jnp.zeros(output.shape), x.shape[1] // blocks
    for block in range(blocks):
        inputs = pl.ds(block * size, size)
        values = weight[:, inputs]
        if values.dtype != x.dtype:  # Every FP8 value is exact in bfloat16.
            values = jax.lax.bitcast_convert_type(values, jnp.float8_e4m3fn)
            values = values.astype(jnp.float32).astype(x.dtype)
        total += product("TI,OI->TO", x[:, inputs], values) * scale[pl.ds(block, 1), :]
    output[...] = total


def _strip(weight: Array) -> int:
    """The most outputs whose weights fit in a tile: a multiple of 128 that divides them all."""
    outputs, inputs = weight.shape[2:]
    most = max(128, min(1024, _TILE_BYTES // (inputs * weight.dtype.itemsize)))
    return max((size for size in range(128, most + 1, 128) if outputs % size == 0), default=outputs)
