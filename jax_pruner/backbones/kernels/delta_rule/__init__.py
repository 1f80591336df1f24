"""The gated delta rule (arXiv 2412.06464), a block of tokens at a time.

Token by token, with state S of shape [E, V]:

    S = exp(log_decay) S;    S = S + beta k (v - k S);    output = q S
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jax_pruner.backbones.chunks import BLOCK
from jax_pruner.backbones.kernels import implementation
from jax_pruner.backbones.kernels.numerics import product

BLOCK_SIZES = {"cpu": 32, "gpu": 16, "tpu": BLOCK}  # The tokens that each kernel takes at a time.


class Gates(NamedTuple):
    """Each head's gates. A token whose `log_decay` and `beta` are 0 leaves the state unchanged."""

    log_decay: Float[Array, "B H T"]
    beta: Float[Array, "B H T"]
    age: Float[Array, "B H T"]  # Tokens since the segment began. At 0 the state is cleared.

    def in_blocks(self, size: int) -> "Gates":
        """Reshapes to [B, H, T / size, 1, size], and sums the decay from each block's start."""
        log_decay, beta, age = (x.reshape(*x.shape[:2], -1, 1, size) for x in self)
        return Gates(jnp.cumsum(log_decay, axis=-1), beta, age)


def delta_rule(
    q: Float[Array, "B K T E"],
    k: Float[Array, "B K T E"],
    v: Float[Array, "B H T V"],
    gates: Gates,
    state: Float[Array, "B H E V"],
    platform: str,
) -> tuple[Float[Array, "B H T V"], Float[Array, "B H E V"]]:
    """Returns the outputs and the last state. It uses float32, as errors in the state build up."""
    return implementation(__name__, platform).delta_rule(q, k, v, gates, state)


def one_block(
    q: Float[Array, "T E"],
    k: Float[Array, "T E"],
    v: Float[Array, "T V"],
    gates: Gates,  # Each [1, T], from `in_blocks`.
    state: Float[Array, "E V"],
) -> tuple[Float[Array, "T V"], Float[Array, "E V"]]:
    """Runs one block. It uses only products, masks and sums, so a TPU kernel can call it too."""
    size = len(q)
    i, j = (jax.lax.broadcasted_iota(jnp.int32, (size, size), axis) for axis in (0, 1))

    def column(row: Float[Array, "1 T"]) -> Float[Array, "T 1"]:
        return jnp.where(i == j, row, 0).sum(axis=1, keepdims=True)

    def at_end(row: Float[Array, "1 T"]) -> Float[Array, "T 1"]:
        return jnp.where(j == size - 1, row, 0).sum(axis=1, keepdims=True)

    log_decay, beta, age = (column(row) for row in gates)
    index = jax.lax.broadcasted_iota(jnp.int32, (size, 1), 0).astype(jnp.float32)
    # `left` is the share of token j's write that has not decayed by token i, and `state_left` is
    # that of the incoming state. The `_at_end` values are the same shares at the last token.
    sees = (i >= j) & ((i - j).astype(jnp.float32) <= age)
    left = jnp.exp(jnp.where(sees, log_decay - gates.log_decay, -jnp.inf))
    state_left = jnp.where(age > index, jnp.exp(log_decay), 0)
    lasts = size - 1 - index <= at_end(gates.age)
    left_at_end = jnp.where(lasts, jnp.exp(at_end(gates.log_decay) - log_decay), 0)
    state_left_at_end = jnp.where(index == size - 1, state_left, 0).sum()

    # Each write corrects for the earlier ones, which makes a unit triangular system.
    overlap = jnp.where(i > j, beta * left * product("TE,SE->TS", k, k), 0)
    errors = beta * (v - state_left * product("TE,EV->TV", k, state))
    writes = product("TS,SV->TV", _inverse(overlap, i, j), errors)
    output = state_left * product("TE,EV->TV", q, state)
    output += product("TS,SV->TV", left * product("TE,SE->TS", q, k), writes)
    return output, state_left_at_end * state + product("TE,TV->EV", left_at_end * k, writes)


def _inverse(lower: Float[Array, "T T"], i: Array, j: Array) -> Float[Array, "T T"]:
    """Returns (1 + lower)^-1, by joining the inverses of diagonal blocks in pairs.

    This is forward substitution by blocks. A power series costs as much, and overflows float32.
    """
    inverse = jnp.where(i == j, 1.0, jnp.where(i ^ j == 1, -lower, 0))
    for level in range(1, len(lower).bit_length() - 1):
        corners = jnp.where((i ^ j) >> level == 1, lower, 0)
        inverse -= product("TS,SU->TU", product("TS,SU->TU", inverse, corners), inverse)
    return inverse
