"""A grouped product in Pallas, which widens 8-bit weights in registers."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton
from jaxtyping import Array, Float

from jax_pruner.backbones.kernels.experts import (
    ExpertWeights,
    Matrices,
    Routing,
    Tiles,
    cpu,
    mix_in_rounds,
)
from jax_pruner.backbones.kernels.numerics import Operand, product, widen_fp8

_HEIGHT = 64


def mix_experts(x: Operand, routing: Routing, experts: ExpertWeights) -> Float[Array, "N D"]:
    if any(size % 32 for size in experts.gate.weight.shape[2:]):  # Too ragged for Triton's tiles.
        return cpu.mix_experts(x, routing, experts)
    return mix_in_rounds(x, routing, experts, _HEIGHT, _grouped_product)


def _grouped_product(
    x: Array, matrices: Matrices, layer: Array, tiles: Tiles
) -> Float[Array, "N O"]:
    outputs, inputs = matrices.weight.shape[2:]
    strip = math.gcd(outputs, 128)
    weight, scale = matrices
    if (
        2**31 < weight.size <= 2**32 // weight.dtype.itemsize
    ):  # Pallas would overflow 32-bit offsets.
        weight, scale = jax.tree.map(lambda stack: stack[layer][None], (weight, scale))
        layer = jnp.zeros_like(layer)
    one_tile = pl.BlockSpec((None,), lambda o, t: (t,))
    return pl.pallas_call(
        functools.partial(_kernel, step=math.gcd(inputs, 128 // x.dtype.itemsize)),
        out_shape=jax.ShapeDtypeStruct((len(x), outputs), jnp.float32),
        grid=(outputs // strip, len(tiles.size)),
        in_specs=[
            pl.BlockSpec((None,), lambda o, t: (0,)),
            one_tile,
            one_tile,
            pl.BlockSpec((_HEIGHT, inputs), lambda o, t: (t, 0)),
            pl.BlockSpec((*weight.shape[:2], strip, inputs), lambda o, t: (0, 0, o, 0)),
            None
            if scale is None
            else pl.BlockSpec((*scale.shape[:3], strip), lambda o, t: (0, 0, 0, o)),
        ],
        out_specs=pl.BlockSpec((_HEIGHT, strip), lambda o, t: (t, o)),
        compiler_params=triton.CompilerParams(num_warps=4, num_stages=3),
        name="grouped_product",
    )(layer[None], tiles.expert, tiles.size, x, weight, scale)


def _kernel(*refs: Any, step: int) -> None:
    layer, expert, size, x, weight, scale, output = refs
    at, steps = (layer[...], expert[...]), x.shape[1] // step

    def add_inputs(index: Array, total: Array) -> Array:
        inputs = pl.ds(index * step, step)
        values = weight[*at, :, inputs]
        if values.dtype != x.dtype:
            values = widen_fp8(values).astype(x.dtype)
        part = product("TI,OI->TO", x[:, inputs], values)
        if scale is not None:
            part *= scale[*at, index // (steps // scale.shape[2]), :][None, :]
        return total + part

    @pl.when(size[...] > 0)
    def _() -> None:
        output[...] = jax.lax.fori_loop(0, steps, add_inputs, jnp.zeros(output.shape))
