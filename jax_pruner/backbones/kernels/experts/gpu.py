"""Two grouped products in Triton: the gate and up projections together, then the down projection.

Each choice's result gets a row of its own, and a token's rows are then summed in a fixed order.
A scatter-add would sum them in a different order on every run.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import triton
import triton.language as tl
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from jax_pruner.backbones import fp8
from jax_pruner.backbones.kernels.experts import ExpertWeights, Matrices, Routing, Tiles, cpu
from jax_pruner.backbones.kernels.launch import launch
from jax_pruner.backbones.kernels.numerics import Operand, operand


class Tiling(NamedTuple):
    rows: int
    outputs: int  # Of all the projections that one program computes.
    input_bytes: int  # Of each row, in one step.
    warps: int
    stages: int


def _tiling(x: Operand, experts: ExpertWeights) -> Tiling:
    """Keeps a program within the 99 KB of shared memory that smaller GPUs have."""
    if x.values.dtype == jnp.float32:
        return Tiling(64, 64, 128, 4, 2)
    if experts.gate.weight.dtype == jnp.uint8:
        return Tiling(128, 128, 128, 8, 3)
    return Tiling(128, 256, 128, 8, 3)


def mix_experts(x: Operand, routing: Routing, experts: ExpertWeights) -> Float[Array, "N D"]:
    if any(size % 32 for size in experts.gate.weight.shape[2:]):  # Triton's tiles do not divide it.
        return cpu.mix_experts(x, routing, experts)
    tiling, dtype = _tiling(x, experts), x.values.dtype
    tiles, in_place = routing.tiles(tiling.rows), jnp.arange(len(routing.order))
    project = functools.partial(_project, layer=experts.layer, tiles=tiles, tiling=tiling)
    hidden_type = jnp.float32 if dtype == jnp.int8 else dtype
    hidden = project(x, routing.tokens, in_place, experts.gate, experts.up, hidden_type)
    y = project(operand(hidden, dtype), in_place, routing.order, experts.down, None, jnp.float32)
    # The row of a choice that has no share here was never written, and may hold anything.
    y, shares = y.reshape(*routing.shares.shape, -1), routing.shares[..., None]
    terms = jnp.where(shares != 0, y * shares, 0)
    return functools.reduce(jnp.add, jnp.unstack(terms, axis=1))


def _project(
    x: Operand,
    sources: Int[Array, "choices"],
    targets: Int[Array, "choices"],
    matrices: Matrices,
    up: Matrices | None,
    dtype: DTypeLike,
    layer: Int[Array, ""],
    tiles: Tiles,
    tiling: Tiling,
) -> Float[Array, "choices O"]:
    """Multiplies each choice's source row by its expert's matrix, and writes its target row.

    With `up`, the result is `silu(x @ matrices) * (x @ up)`.
    """
    count, outputs, inputs = matrices.weight.shape[1:]
    strip = math.gcd(outputs, tiling.outputs // 2 if up else tiling.outputs)
    unused = jnp.zeros(1)  # The kernel is compiled without the arguments that it does not need.
    arrays = (*x, *matrices, *(up or matrices))
    return launch(
        grouped_product,
        *(unused if array is None else array for array in arrays),
        sources,
        targets,
        layer * count + tiles.expert,
        tiles.start,
        tiles.size,
        out_type=jax.ShapeDtypeStruct((len(targets), outputs), dtype),
        grid=(len(tiles.size) * (outputs // strip),),
        num_warps=tiling.warps,
        num_stages=tiling.stages,
        INPUTS=inputs,
        OUTPUTS=outputs,
        GATED=up is not None,
        ROWS=tiling.rows,
        STRIP=strip,
        STEP=math.gcd(inputs, tiling.input_bytes // x.values.dtype.itemsize),
        BLOCK=fp8.BLOCK,
    )


@triton.jit
def grouped_product(
    x: tl.tensor,
    x_scale: tl.tensor,
    weight: tl.tensor,
    scale: tl.tensor,
    up_weight: tl.tensor,
    up_scale: tl.tensor,
    sources: tl.tensor,
    targets: tl.tensor,
    experts: tl.tensor,
    starts: tl.tensor,
    sizes: tl.tensor,
    output: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    GATED: tl.constexpr,
    ROWS: tl.constexpr,
    STRIP: tl.constexpr,
    STEP: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Computes a strip of one tile's outputs. A tile's strips run together and share cached rows.

    The result is held transposed, since tensor cores take only their left operand from registers,
    which is where FP8 weights are widened.
    """
    tile, strip = tl.program_id(0) // (OUTPUTS // STRIP), tl.program_id(0) % (OUTPUTS // STRIP)
    size = tl.load(sizes + tile)
    if size == 0:
        return
    expert = tl.load(experts + tile).to(tl.int64)
    columns = strip * STRIP + tl.arange(0, STRIP)[:, None]
    choices = tl.load(starts + tile) + tl.minimum(tl.arange(0, ROWS), size - 1)
    rows = tl.load(sources + choices).to(tl.int64)
    is_int8: tl.constexpr = x.dtype.element_ty == tl.int8

    x += rows[:, None] * INPUTS + tl.arange(0, STEP)
    in_weight = (expert * OUTPUTS + columns) * INPUTS + tl.arange(0, STEP)
    y = tl.zeros((STRIP, ROWS), tl.int32 if is_int8 else tl.float32)
    up = y
    for start in range(0, INPUTS, STEP):
        values = tl.load(x + start).T
        in_scale = (expert * (INPUTS // BLOCK) + start // BLOCK) * OUTPUTS + columns
        y = _add_product(y, weight + in_weight + start, scale + in_scale, values)
        if GATED:
            up = _add_product(up, up_weight + in_weight + start, up_scale + in_scale, values)

    if is_int8:
        row_scale = tl.load(x_scale + rows)
        y = y * tl.load(scale + expert * OUTPUTS + columns) * row_scale
        up = up * tl.load(up_scale + expert * OUTPUTS + columns) * row_scale
    if GATED:
        y = y * tl.sigmoid(y) * up
    output += tl.load(targets + choices).to(tl.int64) * OUTPUTS + columns
    tl.store(output, y, mask=tl.arange(0, ROWS) < size)


@triton.jit
def _add_product(
    total: tl.tensor, weight: tl.tensor, block_scale: tl.tensor, values: tl.tensor
) -> tl.tensor:
    matrix = tl.load(weight)
    if matrix.dtype == tl.uint8:  # As in `widen_fp8`, which also works on GPUs that have no FP8.
        bits = matrix.to(tl.uint16)
        half = (((bits & 0x7F) << 7) | ((bits & 0x80) << 8)).to(tl.float16, bitcast=True)
        matrix = (half.to(tl.float32) * (tl.load(block_scale) * 256)).to(values.dtype)
    return tl.dot(matrix, values, total, "ieee", out_dtype=total.dtype)
