"""The jitted prefill, and the one place where batches go to devices and results come back."""

import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import NamedSharding
from jaxtyping import Array, Bool, Float

from jax_pruner.backbones import Backbone
from jax_pruner.backbones.compiling import tuned_jit
from jax_pruner.backbones.sharding import partition
from jax_pruner.encoding.packing import Batch
from jax_pruner.head.line_head import LineHead
from jax_pruner.head.saving import Head
from jax_pruner.head.voting import vote
from jax_pruner.hosts import Share

Tree = TypeVar("Tree")


class Prefilled(NamedTuple):
    """Per token. A token head adds logits and masks, and a line head its features."""

    states: Float[Array, "B T L D"]  # In float16, as feature stores hold them.
    token_logits: Float[Array, "B T"] | None = None
    voted_logits: Float[Array, "B T"] | None = None  # The vote of the token's line.
    line_masks: Bool[Array, "B T"] | None = None  # Whether that vote reaches a probability of 0.5.
    line_features: Float[Array, "B T M H"] | None = None  # Valid at each line's last token.


@functools.partial(tuned_jit, static="layers")
def prefill(
    backbone: Backbone, head: Head | None, batch: Batch, layers: tuple[int, ...]
) -> Prefilled:
    states = backbone.read(batch.token_ids, batch.segment_ids, layers)
    by_token = jnp.moveaxis(states, 0, 2).astype(jnp.float16)
    if head is None:
        return Prefilled(by_token)
    fields = apply_head(head, states[-1], batch)
    return Prefilled(by_token, **{name: _on_every_host(x, backbone) for name, x in fields.items()})


def apply_head(head: Head, states: Float[Array, "B T D"], batch: Batch) -> dict[str, Array]:
    """The fields of `Prefilled` that this kind of head adds."""
    if isinstance(head, LineHead):
        return {"line_features": jax.vmap(head.features)(states, jnp.asarray(batch.line_ids))}
    logits = head(states, jnp.asarray(batch.line_counts))
    voted = vote(logits, jnp.asarray(batch.line_ids))
    masks = (voted >= 0) & (batch.line_ids >= 0)
    return {"token_logits": logits, "voted_logits": voted, "line_masks": masks}


def _on_every_host(x: Array, backbone: Backbone) -> Array:
    """Gathered as part of the prefill, so that fetching it need not queue behind the next one."""
    if backbone.mesh is None or not backbone.spans_hosts:
        return x
    return jax.lax.with_sharding_constraint(x, NamedSharding(backbone.mesh, partition()))


def _to_host(x: Array) -> np.ndarray:
    """From other hosts about a row at a time: a pod's batch of states would not fit on a chip."""
    if x.is_fully_addressable or x.is_fully_replicated:
        return np.asarray(x)
    pieces = jnp.split(x, math.gcd(*x.shape[:2]), axis=1)
    return np.concatenate([process_allgather(piece, tiled=True) for piece in pieces], axis=1)


class Prefiller:
    """Hosts that each hold the backbone split the input. Hosts that share one run in step."""

    def __init__(self, backbone: Backbone, layers: Sequence[int], head: Head | None) -> None:
        self.backbone, self.layers = backbone, tuple(layers)
        self.head = self._place(head)
        self.rows_per_batch = backbone.parallel_rows
        in_step = backbone.spans_hosts
        self.share = Share() if in_step else Share(jax.process_index(), jax.process_count())
        # Whether this host stores the results of its share.
        self.writes = not in_step or jax.process_index() == 0
        # A CPU's cores idle between a batch's operations. A batch from another thread fills that.
        self.lanes = 2 if backbone.mesh is None and jax.default_backend() == "cpu" else 1
        self._threads, self._compiled = ThreadPoolExecutor(self.lanes), set[tuple[int, ...]]()

    def start(self, batch: Batch, fields: Sequence[str]) -> Callable[[], list[np.ndarray]]:
        """Gives a function that waits for these fields; the others never leave the devices."""

        def launch() -> Prefilled:
            return prefill(self.backbone, self.head, self._place(batch, "rows"), self.layers)

        def fetch(result: Prefilled) -> list[np.ndarray]:
            return [_to_host(getattr(result, field)) for field in fields]

        if self.lanes > 1 and batch.token_ids.shape in self._compiled:
            return self._threads.submit(lambda: fetch(launch())).result
        self._compiled.add(batch.token_ids.shape)  # In this thread, so that only one compiles it.
        return functools.partial(fetch, launch())

    def _place(self, tree: Tree, *axes: str) -> Tree:
        """Every host has all of `tree`, and gives its own devices their parts."""
        if self.backbone.mesh is None:
            return tree
        sharding = NamedSharding(self.backbone.mesh, partition(*axes))

        def place(x: np.ndarray) -> Array:
            return jax.make_array_from_callback(x.shape, sharding, np.asarray(x).__getitem__)

        return jax.tree.map(place, tree)
