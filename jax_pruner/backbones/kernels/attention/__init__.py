"""Causal attention within packed segments, with an optional window and sinks."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jax_pruner.backbones.kernels import implementation

MASKED = -1e30


class Visibility(NamedTuple):
    """Query t sees its own key, at `offset + t`, and the earlier keys of its segment."""

    offset: Int[Array, "B"]
    positions: Int[Array, "B T"]
    window: int | None

    @property
    def reach(self) -> Int[Array, "B T"]:
        """How many keys a query sees before its own."""
        return jnp.minimum(self.positions, self.window - 1) if self.window else self.positions

    @property
    def own_key(self) -> Int[Array, "B T"]:
        return self.offset[:, None] + jnp.arange(self.positions.shape[1])


def attend(
    q: Float[Array, "B T H E"],
    k: Float[Array, "B K S E"],
    v: Float[Array, "B K S V"],
    visible: Visibility,
    sinks: Float[Array, "H"] | None,
    platform: str,
) -> Float[Array, "B T H V"]:
    """Blocks of keys that no query sees are skipped, so a row costs the sum of its segments.

    The queries must already be scaled. A sink is an extra logit in the softmax, with no value.
    """
    return implementation(__name__, platform).attend(q, k, v, visible, sinks)
