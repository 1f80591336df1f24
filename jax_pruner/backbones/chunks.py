"""Tokens' positions in packed segments, and the chunks in which a long row is run."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jax_pruner.backbones.layers.rotary import Angles, Rotary

BLOCK = 128  # Rows are padded to a multiple of this, which every kernel's tile size divides.
_CHUNK_STEP = 512


class Chunk(NamedTuple):
    """What a layer needs to know about the tokens that it is given."""

    positions: Int[Array, "B T"]  # Counted from the start of the segment. Padding is at 0.
    real: Bool[Array, "B T"]  # False for padding.
    cached: Int[Array, "B"]  # How many of the row's tokens were in earlier chunks.
    filled: Int[Array, "B"]  # How many tokens come before the trailing padding.
    angles: Mapping[Rotary, Angles]
    platform: str


def segment_positions(segment_ids: Int[Array, "B T"]) -> Int[Array, "B T"]:
    """Returns each token's distance from the start of its segment. Padding is always at 0."""
    starts = (segment_ids != jnp.roll(segment_ids, 1, axis=1)) | (segment_ids == 0)
    return distance_from(starts.at[:, 0].set(True))


def distance_from(marks: Bool[Array, "B T"]) -> Int[Array, "B T"]:
    """Returns the distance back to the nearest mark, as if there were one at index -1 too."""
    index = jnp.arange(marks.shape[1])
    return index - jax.lax.cummax(jnp.where(marks, index, -1), axis=1)


def longest_chunk(platform: str) -> int:
    """An accelerator needs more tokens to pay for reading each expert's weights."""
    return 2048 if platform == "cpu" else 4096


def chunk_size(length: int, platform: str) -> int:
    """Returns a size that cuts a row into equal chunks with little padding."""
    count = -(-length // longest_chunk(platform))
    return round_up(length, BLOCK) if count <= 1 else round_up(-(-length // count), _CHUNK_STEP)


def round_up(size: int, step: int) -> int:
    return size + -size % step


def append_to_cache(cache: Array, fresh: Array, cached: Int[Array, "B"]) -> Array:
    """Writes [B, K, T, E] into [B, K, S, E], after what each row has cached."""
    write = jax.vmap(lambda old, new, at: jax.lax.dynamic_update_slice_in_dim(old, new, at, axis=1))
    return write(cache, fresh, cached)


def last_tokens(x: Array, length: int, filled: Int[Array, "B"]) -> Array:
    """Takes the last `length` tokens before the trailing padding.

    `x` is [B, K, length + T, E]: that many old tokens, followed by a chunk.
    """
    take = jax.vmap(lambda row, at: jax.lax.dynamic_slice_in_dim(row, at, length, axis=1))
    return take(x, filled)
