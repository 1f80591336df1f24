"""Work that treats each token alone."""

from collections.abc import Callable

import jax
from jaxtyping import Array, Float

_CPU_TILE = 512


def tokenwise(
    function: Callable[[Float[Array, "... D"]], Float[Array, "... D"]],
    x: Float[Array, "B T D"],
    platform: str,
) -> Float[Array, "B T D"]:
    """`function(x)`, on a CPU in tiles whose intermediate values stay in cache."""
    if platform != "cpu" or (x.shape[0] * x.shape[1]) % _CPU_TILE:
        return function(x)
    tiles = x.reshape(-1, _CPU_TILE, x.shape[-1])

    def in_place(index: Array, tiles: Array) -> Array:
        return tiles.at[index].set(function(tiles[index]))

    return jax.lax.fori_loop(0, len(tiles), in_place, tiles).reshape(x.shape)
