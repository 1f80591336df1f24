"""Rotary position embeddings, with the scaling rules that checkpoints use."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jax_pruner.errors import PrunerError

Angles = tuple[Float[Array, "B T R"], Float[Array, "B T R"]]  # Cosines and sines of R pairs.

_COMMON_KEYS = {
    "type",
    "rope_type",
    "rope_theta",
    "partial_rotary_factor",
    "factor",
    "original_max_position_embeddings",
}
_KEYS_BY_TYPE = {
    "default": set(),
    "dynamic": set(),  # It equals "default" within the context, and no row is longer.
    "linear": set(),
    "llama3": {"low_freq_factor", "high_freq_factor"},
    "yarn": {"attention_factor", "beta_fast", "beta_slow", "truncate"},
}


@dataclass(frozen=True)
class Rotary:
    frequencies: tuple[float, ...]  # Radians per position, for each pair of dimensions.
    amplitude: float = 1.0
    stretched_context: int = 0  # The context after scaling, which may exceed the stated one.

    @classmethod
    def from_hugging_face(cls, rope: Mapping[str, Any], head_size: int) -> Self:
        kind = rope.get("rope_type", rope.get("type", "default"))
        if kind not in _KEYS_BY_TYPE:
            raise PrunerError(f"config.json: rope_type {kind!r} is not supported")
        if unknown := rope.keys() - _COMMON_KEYS - _KEYS_BY_TYPE[kind]:
            raise PrunerError(f"config.json: rope settings {sorted(unknown)} are not supported")

        size = int(head_size * rope["partial_rotary_factor"])
        if not 0 < size <= head_size or size % 2:
            raise ValueError(f"{size} of a head's {head_size} dimensions cannot turn in pairs")
        if rope["rope_theta"] <= 1 or rope.get("factor", 1) <= 0:
            raise ValueError("rope_theta must be above 1, and factor above 0")
        frequencies = rope["rope_theta"] ** -(np.arange(0, size, 2) / size)
        if kind in ("default", "dynamic"):
            return cls(tuple(frequencies.tolist()))
        # Each rule slows some share of each frequency by `factor`, to fit a longer context.
        factor, amplitude, slowed = rope["factor"], 1.0, np.ones_like(frequencies)
        if kind == "llama3":
            slowed = _llama3_share(frequencies, rope)
        elif kind == "yarn":
            slowed = _yarn_share(size, rope)
            amplitude = rope.get("attention_factor", 1 + 0.1 * math.log(max(factor, 1)))
        frequencies *= 1 - slowed + slowed / factor
        context = 0 if kind == "llama3" else int(rope["original_max_position_embeddings"] * factor)
        return cls(tuple(frequencies.tolist()), float(amplitude), context)

    def angles(self, positions: Int[Array, "B T"]) -> Angles:
        radians = positions[..., None] * jnp.array(self.frequencies, jnp.float32)
        return self.amplitude * jnp.cos(radians), self.amplitude * jnp.sin(radians)


def rotate(x: Float[Array, "B T H E"], angles: Angles) -> Float[Array, "B T H E"]:
    """Rotates each pair of dimensions (i, i + R) by its angle. Those past 2R are unchanged."""
    cos, sin = (table[:, :, None] for table in angles)
    pairs = cos.shape[-1]
    first, second, rest = jnp.split(x, [pairs, 2 * pairs], axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=-1)


def _llama3_share(
    frequencies: Float[np.ndarray, "R"], rope: Mapping[str, Any]
) -> Float[np.ndarray, "R"]:
    turns = frequencies * rope["original_max_position_embeddings"] / (2 * math.pi)
    return np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [1.0, 0.0])


def _yarn_share(size: int, rope: Mapping[str, Any]) -> Float[np.ndarray, "R"]:
    """Ramps from 0 to 1 between the pairs that turn `beta_fast` and `beta_slow` times."""

    def pair_that_turns(times: float) -> float:
        wavelength = rope["original_max_position_embeddings"] / times
        return size / 2 * math.log(wavelength / (2 * math.pi), rope["rope_theta"])

    low, high = (
        pair_that_turns(rope.get("beta_fast", 32)),
        pair_that_turns(rope.get("beta_slow", 1)),
    )
    if rope.get("truncate", True):
        low, high = math.floor(low), math.ceil(high)
    low, high = max(low, 0), min(high, size - 1)
    return np.clip((np.arange(size // 2) - low) / max(high - low, 1e-3), 0, 1)
