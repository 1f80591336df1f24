"""A scan over blocks, with all heads in each product."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jax_pruner.backbones.kernels.delta_rule import Gates, one_block

_BLOCK = 32


def delta_rule(
    q: Float[Array, "B K T E"],
    k: Float[Array, "B K T E"],
    v: Float[Array, "B H T V"],
    gates: Gates,
    state: Float[Array, "B H E V"],
) -> tuple[Float[Array, "B H T V"], Float[Array, "B H E V"]]:
    key_heads = q.shape[0] * q.shape[1]

    def by_key_head(x: Array) -> Array:
        return x.reshape(key_heads, -1, *x.shape[2:])

    def step(state: Array, block: tuple[Any, ...]) -> tuple[Array, Array]:
        q, k, v, gates = block
        group = jax.vmap(one_block, in_axes=(None, None, 0, 0, 0))
        output, state = jax.vmap(group)(q[:, 0], k[:, 0], v, gates, state)
        return state, output

    blocks = [x.reshape(*x.shape[:2], -1, _BLOCK, x.shape[-1]) for x in (q, k, v)]
    inputs = jax.tree.map(
        lambda x: jnp.moveaxis(by_key_head(x), 2, 0), (*blocks, gates.in_blocks(_BLOCK))
    )
    last, outputs = jax.lax.scan(step, by_key_head(state), inputs)
    return jnp.moveaxis(outputs, 0, 2).reshape(v.shape), last.reshape(state.shape)
