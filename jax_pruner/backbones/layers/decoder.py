"""A decoder layer, and a stack of them that compiles one body for each kind of layer."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from jax_pruner.backbones.chunks import Chunk
from jax_pruner.backbones.config import (
    AttentionConfig,
    BackboneConfig,
    ExpertsConfig,
    LayerConfig,
    Precision,
)
from jax_pruner.backbones.kernels.tokenwise import tokenwise
from jax_pruner.backbones.layers.attention import Attention
from jax_pruner.backbones.layers.delta_net import GatedDeltaNet
from jax_pruner.backbones.layers.experts import Experts, MixtureOfExperts
from jax_pruner.backbones.layers.mlp import GatedMLP
from jax_pruner.backbones.layers.norm import RMSNorm

Caches = list[Any]  # For each kind of layer, None or a tuple of arrays [L, B, heads, ...].


class DecoderLayer(nnx.Module):
    def __init__(self, kind: LayerConfig, config: BackboneConfig, precision: Precision) -> None:
        width, norm = config.width, config.norm
        self.input_layernorm = RMSNorm(width, norm)
        self.post_attention_layernorm = RMSNorm(width, norm)
        if isinstance(kind.mixer, AttentionConfig):
            self.self_attn = Attention(kind.mixer, width, norm, precision)
        else:
            self.linear_attn = GatedDeltaNet(kind.mixer, width, norm, precision)
        self.mlp: MixtureOfExperts | GatedMLP
        if isinstance(kind.mlp, ExpertsConfig):
            self.mlp = MixtureOfExperts(kind.mlp, width, precision, config.fp8_experts)
        else:
            self.mlp = GatedMLP(width, kind.mlp.width, precision, kind.mlp.bias)

    @property
    def mixer(self) -> Attention | GatedDeltaNet:
        return self.self_attn if hasattr(self, "self_attn") else self.linear_attn

    def __call__(
        self, x: Float[Array, "B T D"], chunk: Chunk, cache: Any
    ) -> tuple[Float[Array, "B T D"], Any]:
        mixed, cache = self.mixer(self.input_layernorm(x), chunk, cache)
        x, mlp, norm = x + mixed, self.mlp, self.post_attention_layernorm
        if isinstance(mlp, MixtureOfExperts):
            return x + mlp(norm(x), chunk), cache
        return tokenwise(lambda x: x + mlp(norm(x)), x, chunk.platform), cache


class LayerStack(nnx.Module):
    """Layers of one kind are one module, with their weights stacked on a leading axis."""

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
        """The states after each layer in `read`, which ascend and end at the last."""

        def one_layer(kind: int, index: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
            x, earlier, cache = carry
            x, updated = _take(self.kinds[kind], index)(x, chunk, _take(cache, index))
            cache = jax.tree.map(lambda stack, new: stack.at[index].set(new), cache, updated)
            # Each layer overwrites the slot of the next one that is read; the last has no slot.
            slots = jnp.array(np.searchsorted(read, np.add(self.numbers[kind], 1)))
            return (
                x,
                earlier.at[slots[index]].set(x, mode="drop") if len(earlier) else earlier,
                cache,
            )

        def one_pass(carry: tuple[Any, ...], runs: Any) -> tuple[tuple[Any, ...], None]:
            x, earlier, caches = carry[0], carry[1], list(carry[2])
            for kind, (start, stop) in enumerate(runs):
                step = functools.partial(one_layer, kind)
                carried = (x, earlier, caches[kind])
                x, earlier, caches[kind] = jax.lax.fori_loop(start, stop, step, carried)
            return (x, earlier, caches), None

        carry: tuple[Any, ...] = (x, jnp.zeros((len(read) - 1, *x.shape)), caches)
        passes = _passes(self.numbers)
        if len(passes) == 1:
            (x, earlier, caches), _ = one_pass(carry, passes[0].tolist())
        else:
            (x, earlier, caches), _ = jax.lax.scan(one_pass, carry, passes)
        return jnp.concatenate([earlier, x[None]]), caches

    def empty_caches(self, rows: int, capacity: int) -> Caches:
        return [
            jax.vmap(
                functools.partial(kind.mixer.empty_cache, rows, capacity), axis_size=len(ids)
            )()
            for kind, ids in zip(self.kinds, self.numbers, strict=True)
        ]


def _passes(numbers: Sequence[Sequence[int]]) -> Int[np.ndarray, "passes kinds 2"]:
    """The layers' order, as passes that each run some (perhaps none) of each kind in turn.

    Loops keep caches in place, where a switch between kinds would copy them.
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


def _take(stack: Any, index: Array) -> Any:
    def one(node: Any) -> Any:
        if isinstance(node, Experts):
            return node.of_layer(index)
        return jax.lax.dynamic_index_in_dim(node, index, keepdims=False)

    return jax.tree.map(one, stack, is_leaf=lambda node: isinstance(node, Experts))
