"""A loop over blocks, with all heads in each product."""

import jax
from jaxtyping import Array, Float

from jax_pruner.backbones.kernels.delta_rule import BLOCK_SIZES, Gates, one_block

_BLOCK = BLOCK_SIZES["cpu"]


def delta_rule(
    q: Float[Array, "B K T E"],
    k: Float[Array, "B K T E"],
    v: Float[Array, "B H T V"],
    gates: Gates,
    state: Float[Array, "B H E V"],
) -> tuple[Float[Array, "B H T V"], Float[Array, "B H E V"]]:
    """Slices each block in place, since a scan would first transpose whole rows."""
    shapes, group = (v.shape, state.shape), v.shape[1] // q.shape[1]
    q, k, v, gates, state = jax.tree.map(
        lambda x: x.reshape(-1, *x.shape[2:]), (q, k, v, gates.in_blocks(_BLOCK), state)
    )

    def step(block: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        def cut(x: Array) -> Array:
            return jax.lax.dynamic_slice_in_dim(x, block * _BLOCK, _BLOCK, axis=1)

        outputs, state = carry
        queries, keys = (cut(x).repeat(group, axis=0) for x in (q, k))
        block_gates = Gates(*(gate[:, block] for gate in gates))
        output, state = jax.vmap(one_block)(queries, keys, cut(v), block_gates, state)
        return jax.lax.dynamic_update_slice_in_dim(outputs, output, block * _BLOCK, axis=1), state

    outputs, state = jax.lax.fori_loop(0, v.shape[1] // _BLOCK, step, (v, state))
    return outputs.reshape(shapes[0]), state.reshape(shapes[1])
