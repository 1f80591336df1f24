"""From token logits to line logits, on the device."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def vote(logits: Float[Array, "*B T"], line_ids: Int[Array, "*B T"]) -> Float[Array, "*B T"]:
    """Gives each token the (n // 2 + 1)-th largest logit among its line's n.

    That logit reaches a threshold exactly when more than half of the line's do, so one number
    stands for the majority vote at every threshold. A line is a run of equal ids.
    """
    axis, length = logits.ndim - 1, logits.shape[-1]
    index = jnp.arange(length)
    is_first = line_ids != jnp.roll(line_ids, 1, axis)
    is_last = line_ids != jnp.roll(line_ids, -1, axis)
    start = jax.lax.cummax(jnp.where(is_first, index, 0), axis)
    stop = jax.lax.cummin(jnp.where(is_last, index + 1, length), axis, reverse=True)
    _, negated = jax.lax.sort((start, -logits), num_keys=2)
    return -jnp.take_along_axis(negated, (start + stop) // 2, axis)
