"""Runs a model's layers in loops, so that each kind of layer is compiled only once."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from jax_pruner.backbones.chunks import Chunk
from jax_pruner.backbones.config import BackboneConfig, Precision
from jax_pruner.backbones.layers.decoder import DecoderLayer
from jax_pruner.backbones.layers.experts import Experts

Caches = list[Any]  # For each kind of layer, None or a tuple of arrays [L, B, heads, ...].


class _Carry(NamedTuple):
    """What one layer hands to the next."""

    x: Float[Array, "B T D"]
    saved: Float[Array, "L-1 B T D"]  # The states after each layer that is read, except the last.
    cache: Any  # One kind's cache within that kind's loop, and a list of all of them outside it.


class LayerStack(nnx.Module):
    """Layers with equal configs form one module, whose weights are stacked on a leading axis.

    `kinds` holds those modules, and `numbers` says which of the model's layers each one holds.
    """

    def __init__(self, config: BackboneConfig, precision: Precision, depth: int) -> None:
        layers = config.layers[:depth]
        kinds = list(dict.fromkeys(layers))
        self.numbers = tuple(
            tuple(number for number, layer in enumerate(layers) if layer == kind) for kind in kinds
        )
        self.kinds = nnx.List(
            _stacked(DecoderLayer(kind, config, precision), len(numbers))
            for kind, numbers in zip(kinds, self.numbers, strict=True)
        )

    def __call__(
        self, x: Float[Array, "B T D"], chunk: Chunk, caches: Caches, read: Sequence[int]
    ) -> tuple[Float[Array, "L B T D"], Caches]:
        """Returns the states after each layer in `read`, which must ascend and end at the last."""
        carry = _Carry(x, jnp.zeros((len(read) - 1, *x.shape)), caches)
        run_pass, passes = functools.partial(self._run_pass, chunk, read), _passes(self.numbers)
        if len(passes) == 1:
            carry = run_pass(carry, passes[0].tolist())
        else:
            carry, _ = jax.lax.scan(lambda *state: (run_pass(*state), None), carry, passes)
        return jnp.concatenate([carry.saved, carry.x[None]]), carry.cache

    def empty_caches(self, rows: int, capacity: int) -> Caches:
        def for_kind(kind: DecoderLayer, numbers: Sequence[int]) -> Any:
            for_layer = functools.partial(kind.mixer.empty_cache, rows, capacity)
            return jax.vmap(for_layer, axis_size=len(numbers))()

        return list(map(for_kind, self.kinds, self.numbers))

    def _run_pass(self, chunk: Chunk, read: Sequence[int], carry: _Carry, ranges: Any) -> _Carry:
        """Runs a range of each kind's layers, one kind after another."""
        x, saved, caches = carry.x, carry.saved, list(carry.cache)
        for kind, (start, stop) in enumerate(ranges):
            run_layer = functools.partial(self._run_layer, chunk, read, kind)
            carry = _Carry(x, saved, caches[kind])
            x, saved, caches[kind] = jax.lax.fori_loop(start, stop, run_layer, carry)
        return _Carry(x, saved, caches)

    def _run_layer(
        self, chunk: Chunk, read: Sequence[int], kind: int, index: Array, carry: _Carry
    ) -> _Carry:
        x, saved, cache = carry
        x, updated = _take_layer(self.kinds[kind], index)(x, chunk, _take_layer(cache, index))
        cache = jax.tree.map(lambda stack, new: stack.at[index].set(new), cache, updated)
        # Every layer writes to the slot of the next layer that is read, which is the last to do so.
        slots = jnp.array(np.searchsorted(read, np.add(self.numbers[kind], 1)))
        if len(saved):
            saved = saved.at[slots[index]].set(x, mode="drop")
        return _Carry(x, saved, cache)


def _passes(numbers: Sequence[Sequence[int]]) -> Int[np.ndarray, "passes kinds 2"]:
    """Splits the model into passes. Each gives a start and a stop in every kind's stack.

    Layers A A B A A B make two passes: A[0:2] B[0:1], then A[2:4] B[1:2]. A loop for each kind
    updates its cache in place, whereas one loop that switched between kinds would copy the caches.
    """
    passes, done = [], [0] * len(numbers)
    while sum(done) < sum(map(len, numbers)):
        starts = list(done)
        for kind, own in enumerate(numbers):
            while done[kind] < len(own) and own[done[kind]] == sum(done):
                done[kind] += 1
        passes.append(list(zip(starts, done, strict=True)))
    return np.array(passes, np.int32)


def _stacked(layer: DecoderLayer, count: int) -> DecoderLayer:
    return jax.tree.map(lambda like: jax.ShapeDtypeStruct((count, *like.shape), like.dtype), layer)


def _take_layer(stack: Any, index: Array) -> Any:
    """Slices one layer out of stacked weights or caches. Experts are too large to copy out."""

    def take(node: Any) -> Any:
        if isinstance(node, Experts):
            return node.of_layer(index)
        return jax.lax.dynamic_index_in_dim(node, index, keepdims=False)

    return jax.tree.map(take, stack, is_leaf=lambda node: isinstance(node, Experts))
