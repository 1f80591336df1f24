"""A Pallas kernel that walks each head's blocks in order, with its state held in VMEM."""

from typing import Any

import jax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jaxtyping import Array, Float

from jax_pruner.backbones.kernels.delta_rule import BLOCK_SIZES, Gates, one_block

_BLOCK = BLOCK_SIZES["tpu"]


def delta_rule(
    q: Float[Array, "B K T E"],
    k: Float[Array, "B K T E"],
    v: Float[Array, "B H T V"],
    gates: Gates,
    state: Float[Array, "B H E V"],
) -> tuple[Float[Array, "B H T V"], Float[Array, "B H E V"]]:
    rows, heads, length, value_size = v.shape
    group = heads // q.shape[1]
    keys = pl.BlockSpec(
        (None, None, _BLOCK, q.shape[-1]), lambda b, h, t: (b, jax.lax.div(h, group), t, 0)
    )
    values = pl.BlockSpec((None, None, _BLOCK, value_size), lambda b, h, t: (b, h, t, 0))
    gate = pl.BlockSpec((None, None, None, 1, _BLOCK), lambda b, h, t: (b, h, t, 0, 0))
    states = pl.BlockSpec((None, None, *state.shape[2:]), lambda b, h, t: (b, h, 0, 0))
    return pl.pallas_call(
        _kernel,
        out_shape=tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in (v, state)),
        grid=(rows, heads, length // _BLOCK),
        in_specs=[keys, keys, values, states, gate, gate, gate],
        out_specs=(values, states),
        compiler_params=pltpu.CompilerParams(
            dimension_semantics=("parallel", "parallel", "arbitrary")
        ),
        name="delta_rule",
    )(q, k, v, state, *gates.in_blocks(_BLOCK))


def _kernel(*refs: Any) -> None:
    q, k, v, first_state, *gates, output, state = refs

    @pl.when(pl.program_id(2) == 0)
    def _() -> None:
        state[...] = first_state[...]

    block_gates = Gates(*(gate[...] for gate in gates))
    output[...], state[...] = one_block(q[...], k[...], v[...], block_gates, state[...])
