"""Grouped products: megablox for float weights, and a Pallas kernel for 8-bit ones."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas.ops.tpu.megablox.gmm import gmm
from jaxtyping import Array, Float

from jax_pruner.backbones.kernels.experts import (
    ROUND_ROWS,
    ExpertWeights,
    Matrices,
    Routing,
    Tiles,
    add_tiles,
)
from jax_pruner.backbones.kernels.numerics import Operand, exact_for, product

_HEIGHT = 128
_TILE_BYTES = 2 * 1024 * 1024  # Two tiles of weights must fit in 16 MiB of VMEM at once.


def mix_experts(x: Operand, routing: Routing, experts: ExpertWeights) -> Float[Array, "N D"]:
    grouped_product = _megablox if experts.gate.scale is None else _scaled_product
    return _mix_in_rounds(x, routing, experts, grouped_product)


def _mix_in_rounds(
    x: Operand,
    routing: Routing,
    experts: ExpertWeights,
    grouped_product: Callable[[Array, Matrices, Array, Tiles], Array],
) -> Float[Array, "N D"]:
    """Runs `ROUND_ROWS` rows at a time, for as many rounds as the routing needs."""
    per_round = min(ROUND_ROWS // _HEIGHT, len(routing.tokens) // _HEIGHT + len(routing.counts))
    tiles = routing.tiles(_HEIGHT, multiple=per_round)

    def one_round(index: Array, total: Array) -> Array:
        some = Tiles(*(values.reshape(-1, per_round)[index] for values in tiles))

        def multiply(rows: Array, matrices: Matrices) -> Array:
            return grouped_product(rows, matrices, experts.layer, some)

        return add_tiles(total, x, routing, experts, some, _HEIGHT, multiply)

    rounds = -(-jnp.count_nonzero(tiles.size) // per_round)
    return jax.lax.fori_loop(0, rounds, one_round, jnp.zeros(x.values.shape))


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
            group_offset=-layer * count,  # This makes group g read matrix layer * count + g.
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
    """Returns the widest strip of outputs that fits in a tile and divides the outputs evenly."""
    outputs, inputs = weight.shape[2:]
    most = max(128, min(1024, _TILE_BYTES // (inputs * weight.dtype.itemsize)))
    return max((size for size in range(128, most + 1, 128) if outputs % size == 0), default=outputs)
