"""The jitted prefill, and the one place where batches go to devices and results come back."""

import collections
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import NamedSharding
from jaxtyping import Array, Bool, Float, Int

from jax_pruner.backbones import Backbone
from jax_pruner.backbones.compiling import tuned_jit
from jax_pruner.backbones.sharding import partition
from jax_pruner.encoding.packing import Slot, TokenBatch, aligned, pack, row_lengths
from jax_pruner.encoding.template import Prompt
from jax_pruner.heads.base import Head
from jax_pruner.scoring.scorer import StateSource

_ROW_TOKENS = 2048  # Shorter windows share rows of this length, which pack more tightly.
# Batches whose windows are packed together. More would pack a little tighter, and take more memory.
_BATCHES_OF_LINES, _BATCHES_OF_STATES = 96, 32


class Prefilled(NamedTuple):
    """One batch of windows. The first two arrays stay on the devices."""

    hidden_states: Float[Array, "B T D"]  # As the head reads them.
    line_masks: Bool[Array, "B T"]  # True for each token of a line that the head votes to keep.
    token_ids: Int[np.ndarray, "B T"]
    outputs: Int[np.ndarray, "B T"]  # The index of each token's message; -1 outside tool outputs.
    lines: Int[np.ndarray, "B T"]  # Its line within that output, from 0; -1 likewise.


@functools.partial(tuned_jit, static="layers")
def prefill(
    backbone: Backbone, head: Head | None, batch: TokenBatch, layers: tuple[int, ...]
) -> Float[Array, "B T *F"]:
    """What the head reads; or with no head, the states [B T L D] as feature stores hold them."""
    states = backbone.read(batch.token_ids, batch.segment_ids, layers)
    if head is None:
        return jnp.moveaxis(states, 0, 2).astype(jnp.float16)
    values = jax.vmap(head.read)(states[-1], batch.line_ids, batch.line_counts)  # type: ignore[arg-type]
    if backbone.mesh is None or not backbone.spans_hosts:
        return values
    # Gathered to every host now, so that fetching them need not queue behind the next prefill.
    return jax.lax.with_sharding_constraint(values, NamedSharding(backbone.mesh, partition()))


@tuned_jit
def prefill_with_masks(
    backbone: Backbone, head: Head, batch: TokenBatch, threshold: float
) -> tuple[Float[Array, "B T D"], Bool[Array, "B T"]]:
    """The paper's prefill: hidden states and line masks from one compiled program."""
    (states,) = backbone.read(batch.token_ids, batch.segment_ids, [backbone.depth])
    votes = head.line_votes(jax.vmap(head.read)(states, batch.line_ids, batch.line_counts))  # type: ignore[arg-type]
    # A vote that is not a number fails this comparison, so its line is kept.
    return states, ~(jax.nn.sigmoid(votes) < threshold) & (batch.line_ids >= 0)


class PackedPrefill(StateSource):
    """Packs windows into batches, and prefills them. Results do not depend on the packing."""

    def __init__(
        self, backbone: Backbone, layers: Sequence[int], head: Head | None, window_tokens: int
    ) -> None:
        self.backbone, self._layers = backbone, tuple(layers)
        self._head = self._place(head)
        self._lengths = row_lengths(max(aligned(window_tokens), _ROW_TOKENS))
        self.batch_tokens = backbone.parallel_rows * max(self._lengths)
        batches = _BATCHES_OF_STATES if head is None else _BATCHES_OF_LINES
        self.tokens_at_once = batches * self.batch_tokens
        self.rows_per_batch, self.spans_hosts = backbone.parallel_rows, backbone.spans_hosts
        # A CPU's cores idle between a batch's operations, so two batches run at once there.
        self._lanes = 2 if backbone.mesh is None and jax.default_backend() == "cpu" else 1
        self._threads, self._compiled = ThreadPoolExecutor(self._lanes), set[tuple[int, ...]]()

    def tokens_read(self, window: Prompt) -> Bool[np.ndarray, "T"]:
        return window.lines >= 0 if self._head is None else window.line_ends

    def read(self, windows: Sequence[Prompt]) -> list[np.ndarray]:
        results: dict[int, np.ndarray] = {}
        running = collections.deque[tuple[Callable[[], np.ndarray], list[Slot]]]()

        def finish_oldest() -> None:
            fetch, slots = running.popleft()
            values = fetch()
            for window, row, start in slots:
                results[window] = values[
                    row, start + np.flatnonzero(self.tokens_read(windows[window]))
                ]
            tokens = sum(len(windows[slot.window].token_ids) for slot in slots)
            self.tokens_prefilled += tokens
            self.padding += math.prod(values.shape[:2]) - tokens
            self.on_batch()

        for batch, slots in pack(windows, self._lengths, self.rows_per_batch):
            running.append((self._start(batch), slots))
            if len(running) > self._lanes:
                finish_oldest()
        while running:
            finish_oldest()
        return [results[number] for number in range(len(windows))]

    def with_masks(self, windows: Sequence[Prompt], threshold: float) -> Iterator[Prefilled]:
        for batch, slots in pack(windows, self._lengths, self.rows_per_batch):
            places = np.full((2, *batch.token_ids.shape), -1, np.int32)
            for number, row, start in slots:
                window = windows[number]
                places[:, row, start : start + len(window.lines)] = window.outputs, window.lines
            rows = self._place(batch, "rows")
            states, masks = prefill_with_masks(self.backbone, self._head, rows, threshold)
            yield Prefilled(states, masks, batch.token_ids, *places)

    def compile(self) -> None:
        for length in self._lengths:
            self.read([Prompt(*np.zeros((4, length), np.int32))])

    def _start(self, batch: TokenBatch) -> Callable[[], np.ndarray]:
        """Starts a prefill, and gives a function that waits for its result."""

        def launch() -> Array:
            return prefill(self.backbone, self._head, self._place(batch, "rows"), self._layers)

        if self._lanes > 1 and batch.token_ids.shape in self._compiled:
            return self._threads.submit(lambda: _to_host(launch())).result
        self._compiled.add(batch.token_ids.shape)  # In this thread, so that only one compiles it.
        return functools.partial(_to_host, launch())

    def _place[Tree](self, tree: Tree, *axes: str) -> Tree:
        """Every host has all of `tree`, and gives its own devices their parts."""
        if self.backbone.mesh is None:
            return tree
        sharding = NamedSharding(self.backbone.mesh, partition(*axes))

        def place(x: np.ndarray) -> Array:
            return jax.make_array_from_callback(x.shape, sharding, np.asarray(x).__getitem__)

        return jax.tree.map(place, tree)


def _to_host(x: Array) -> np.ndarray:
    """Other hosts' parts come in pieces, since a pod's batch of states would not fit on a chip."""
    if x.is_fully_addressable or x.is_fully_replicated:
        return np.asarray(x)
    pieces = jnp.split(x, math.gcd(*x.shape[:2]), axis=1)
    return np.concatenate([process_allgather(piece, tiled=True) for piece in pieces], axis=1)
