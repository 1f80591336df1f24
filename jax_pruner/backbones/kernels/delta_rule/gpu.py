"""A Pallas kernel in which each program carries a strip of one head's state through the row."""

from typing import Any

import jax
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton
from jaxtyping import Array, Float

from jax_pruner.backbones.kernels.delta_rule import BLOCKS, Gates, one_block
from jax_pruner.backbones.kernels.triton import pad_to_tile

_BLOCK = BLOCKS["gpu"]
_STRIP = 32  # Columns of the state never mix, so strips of them run side by side.


def delta_rule(
    q: Float[Array, "B K T E"],
    k: Float[Array, "B K T E"],
    v: Float[Array, "B H T V"],
    gates: Gates,
    state: Float[Array, "B H E V"],
) -> tuple[Float[Array, "B H T V"], Float[Array, "B H E V"]]:
    (rows, heads, length, value_size), key_size = v.shape, q.shape[-1]
    group = heads // q.shape[1]
    q, k, v, state = (pad_to_tile(x) for x in (q, k, v, pad_to_tile(state, axis=-2)))
    strip = min(_STRIP, v.shape[-1])
    keys = pl.BlockSpec((None, None, *q.shape[2:]), lambda s, h, b: (b, h // group, 0, 0))
    values = pl.BlockSpec((None, None, length, strip), lambda s, h, b: (b, h, 0, s))
    states = pl.BlockSpec((None, None, q.shape[-1], strip), lambda s, h, b: (b, h, 0, s))
    gate = pl.BlockSpec((None, None, length // _BLOCK, 1, _BLOCK), lambda s, h, b: (b, h, 0, 0, 0))
    output, state = pl.pallas_call(
        _kernel,
        out_shape=tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in (v, state)),
        grid=(v.shape[-1] // strip, heads, rows),
        in_specs=[keys, keys, values, states, gate, gate, gate],
        out_specs=(values, states),
        compiler_params=triton.CompilerParams(num_warps=4, num_stages=2),
        name="delta_rule",
    )(q, k, v, state, *gates.in_blocks(_BLOCK))
    return output[..., :value_size], state[..., :key_size, :value_size]


def _kernel(*refs: Any) -> None:
    q, k, v, first_state, *gates, output, last_state = refs

    def step(block: Array, state: Array) -> Array:
        at = (pl.ds(block * _BLOCK, _BLOCK), slice(None))
        block_gates = Gates(*(gate[block] for gate in gates))
        output[at], state = one_block(q[at], k[at], v[at], block_gates, state)
        return state

    last_state[...] = jax.lax.fori_loop(0, q.shape[0] // _BLOCK, step, first_state[...])
