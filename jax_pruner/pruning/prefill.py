"""The jitted prefill, and the one place where batches go to devices and results come back."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jax_pruner.backbones import Backbone
from jax_pruner.encoding.packing import Batch
from jax_pruner.head.token_head import TokenHead
from jax_pruner.head.voting import vote
from jax_pruner.hosts import Share


class Prefilled(NamedTuple):
    """Per token. Without a head there are only states."""

    states: Float[Array, "B T L D"]  # In float16, as feature stores hold them.
    token_logits: Float[Array, "B T"] | None = None
    voted_logits: Float[Array, "B T"] | None = None  # The vote of the token's line.
    line_masks: Bool[Array, "B T"] | None = None  # Whether that vote reaches a probability of 0.5.


@functools.partial(jax.jit, static_argnames="layers")
def prefill(
    backbone: Backbone, head: TokenHead | None, batch: Batch, layers: tuple[int, ...]
) -> Prefilled:
    states = backbone.read(batch.token_ids, batch.segment_ids, layers)
    by_token = jnp.moveaxis(states, 0, 2).astype(jnp.float16)
    if head is None:
        return Prefilled(by_token)
    logits = head(states[-1], jnp.asarray(batch.line_counts))
    voted = vote(logits, jnp.asarray(batch.line_ids))
    return Prefilled(by_token, logits, voted, (voted >= 0) & (batch.line_ids >= 0))


class Prefiller:
    def __init__(self, backbone: Backbone, layers: Sequence[int], head: TokenHead | None) -> None:
        self.backbone, self.layers, self.head = backbone, tuple(layers), head
        self.rows_per_batch = 1
        self.share = Share(jax.process_index(), jax.process_count())
        self.writes = True  # Whether this host stores the results of its share.

    def start(self, batch: Batch) -> Prefilled:
        """Returns at once, while the devices work."""
        return prefill(self.backbone, self.head, batch, self.layers)

    def fetch(self, result: Prefilled, fields: Sequence[str]) -> list[np.ndarray]:
        """Waits for these fields of a result; the others never leave the devices."""
        return jax.device_get([getattr(result, field) for field in fields])
