"""Runs each token through its chosen experts. No token is dropped, and idle experts cost nothing.

A choice is one pair of a token and an expert. Choices are sorted by expert and cut into tiles, so
that each tile needs one expert's weights. Memory does not depend on how uneven the routing is.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jax_pruner.backbones.kernels import implementation
from jax_pruner.backbones.kernels.numerics import Operand, operand

ROUND_ROWS = 8192  # The rows that a TPU runs through its experts at a time.


class Matrices(NamedTuple):
    """One projection of every expert in every layer. Slicing out a layer would copy it."""

    weight: Array  # [L, X, O, I]; FP8 comes as uint8.
    scale: Float[Array, "L X blocks O"] | None  # For 8-bit weights, per block of inputs.


class ExpertWeights(NamedTuple):
    gate: Matrices
    up: Matrices
    down: Matrices
    layer: Int[Array, ""]


class Tiles(NamedTuple):
    expert: Int[Array, "tiles"]
    start: Int[Array, "tiles"]  # An index into the sorted choices.
    size: Int[Array, "tiles"]  # Unused tiles have size 0 and come last.


class Routing(NamedTuple):
    """The choices of this device's experts, sorted by expert."""

    tokens: Int[Array, "choices"]
    weights: Float[Array, "choices"]
    counts: Int[Array, "X"]
    order: Int[Array, "choices"]  # Where each choice lay before sorting.
    shares: Float[Array, "N A"]  # The weights before sorting, with 0 for other devices' experts.

    def tiles(self, height: int, multiple: int = 1) -> Tiles:
        most = len(self.tokens) // height + min(len(self.counts), len(self.tokens))
        index = jnp.arange(most + -most % multiple)
        per_expert = -(-self.counts // height)
        tile_ends, ends = jnp.cumsum(per_expert), jnp.cumsum(self.counts)
        expert = jnp.searchsorted(tile_ends[:-1], index, side="right", method="compare_all")
        start = (ends - self.counts)[expert] + (index - (tile_ends - per_expert)[expert]) * height
        return Tiles(expert, start, jnp.clip(ends[expert] - start, 0, height))


def mix_experts(
    x: Operand,  # [N, D]
    choices: Int[Array, "N A"],
    weights: Float[Array, "N A"],
    experts: ExpertWeights,
    platform: str,
) -> Float[Array, "N D"]:
    """Returns the weighted sum of each token's experts. Choices outside 0 to X - 1 add nothing."""
    count = experts.gate.weight.shape[1]
    is_local = (choices >= 0) & (choices < count)
    flat = jnp.where(is_local, choices, count).ravel()
    flat, order = jax.lax.sort_key_val(flat, jnp.arange(flat.size))
    counts = jnp.diff(jnp.searchsorted(flat, jnp.arange(count + 1)))
    tokens, shares = order // choices.shape[1], jnp.where(is_local, weights, 0)
    routing = Routing(tokens, weights.ravel()[order], counts, order, shares)
    return implementation(__name__, platform).mix_experts(x, routing, experts)


def add_tiles(
    total: Float[Array, "N D"],
    x: Operand,
    routing: Routing,
    experts: ExpertWeights,
    tiles: Tiles,
    height: int,
    multiply: Callable[[Array, Matrices], Array],
) -> Float[Array, "N D"]:
    """Adds some tiles' results to `total`. `multiply` applies each tile's own expert."""
    row = jnp.arange(height)
    index, used = (tiles.start[..., None] + row).ravel(), (row < tiles.size[..., None]).ravel()
    tokens, weights = (values.at[index].get(mode="clip") for values in routing[:2])
    x = jax.tree.map(lambda values: values.at[tokens].get(mode="promise_in_bounds"), x)
    gate, up = (x.restore(multiply(x.values, matrices)) for matrices in (experts.gate, experts.up))
    hidden = operand(jax.nn.silu(gate) * up, x.values.dtype)
    y = hidden.restore(multiply(hidden.values, experts.down)) * weights[:, None]
    return total.at[jnp.where(used, tokens, len(total))].add(y, mode="drop")
