"""Tuning for the CPU's compiler and caches. None of it changes the mathematics."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import get_opaque_trace_state
from jaxtyping import Array, Float

from jax_pruner.backbones.chunks import Chunk

FeedForward = Callable[[Any, Float[Array, "B T D"], Chunk], Float[Array, "B T D"]]

# XLA uses 256-bit vectors by default. Processors without 512-bit vectors ignore this option.
_CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512}
_CPU_TILE = 512  # Tokens.


def tuned_jit(function: Callable[..., Any], static: str | tuple[str, ...] = ()) -> Any:
    """Like `jax.jit`, but passes the CPU's options. JAX accepts them only on an outermost call."""
    plain = jax.jit(function, static_argnames=static)
    tuned = jax.jit(function, static_argnames=static, compiler_options=_CPU_OPTIONS)

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        is_tuned = jax.default_backend() == "cpu" and _is_outermost()
        return (tuned if is_tuned else plain)(*arguments, **keywords)

    return call


def _is_outermost() -> bool:
    state = get_opaque_trace_state()
    with jax.core.eval_context():
        return state == get_opaque_trace_state()


def unfused[Tree](x: Tree, platform: str) -> Tree:
    """Makes a CPU compute `x` before it is sliced. XLA does not vectorise a loop that does both."""
    return jax.lax.optimization_barrier(x) if platform == "cpu" else x


def tiled_on_cpu(feed_forward: FeedForward) -> FeedForward:
    """Runs a dense layer's `feed_forward` on a few tokens at a time, so its values stay in cache.

    Layers with experts are left whole, since they need many tokens to fill each expert's product.
    """

    @functools.wraps(feed_forward)
    def call(layer: Any, x: Float[Array, "B T D"], chunk: Chunk) -> Float[Array, "B T D"]:
        has_experts, tokens = hasattr(layer.mlp, "experts"), x.shape[0] * x.shape[1]
        if chunk.platform != "cpu" or has_experts or tokens % _CPU_TILE:
            return feed_forward(layer, x, chunk)

        def run_tile(index: Array, tiles: Array) -> Array:
            return tiles.at[index].set(feed_forward(layer, tiles[index], chunk))

        tiles = x.reshape(-1, _CPU_TILE, x.shape[-1])
        return jax.lax.fori_loop(0, len(tiles), run_tile, tiles).reshape(x.shape)

    return call
