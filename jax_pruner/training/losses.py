"""The paper's five losses, in which every output weighs the same, and one in which long ones
weigh more, so that scores can be compared across outputs.

Each is a function of two sums per output: of a term over its keep tokens, and over its prune ones.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jax_pruner.training.config import LossName

OVERLAP_LOSSES = ("dice", "tversky")  # The others are linear in the sums.
_FOCUS = 2  # The focal exponent.
_MISS_WEIGHT = 0.7  # Tversky's weight on misses; false keeps get the rest.


class CorpusRates(NamedTuple):
    keep_rate: float  # The share of tokens that are labelled keep.
    mean_size: float  # Of an output, in the tokens or lines that the head scores.


def terms(
    name: LossName, logits: Float[Array, "*M T"], labels: Bool[Array, "T"]
) -> Float[Array, "*M T"]:
    if name in OVERLAP_LOSSES:
        return jax.nn.sigmoid(logits)
    margin = jnp.where(labels, logits, -logits)  # p_t is its sigmoid.
    entropy = jax.nn.softplus(-margin)
    return entropy if name in ("bce", "pooled_bce") else jax.nn.sigmoid(-margin) ** _FOCUS * entropy


def class_sums(
    values: Float[Array, "T"] | float,
    labels: Bool[Array, "T"],
    output_ids: Int[Array, "T"],
    outputs: int,
) -> Float[Array, "2 outputs"]:
    """Tokens with a negative id are padding."""
    by_class = jnp.stack([values * labels, values * ~labels], axis=-1)
    return jax.ops.segment_sum(by_class, output_ids, outputs).T


def output_losses(
    name: LossName,
    sums: Float[Array, "2 outputs"],
    counts: Float[Array, "2 outputs"],
    corpus: CorpusRates,
) -> Float[Array, "outputs"]:
    """From the class sums of `terms`, and of ones. An output with no tokens has loss 0."""
    (on_keep, on_prune), (keeps, prunes) = sums, counts
    tokens = jnp.maximum(keeps + prunes, 1)
    hits, misses, false_keeps = on_keep, keeps - on_keep, on_prune
    match name:
        case "balanced_focal":
            classes = jnp.maximum(jnp.sign(keeps) + jnp.sign(prunes), 1)
            return (on_keep / jnp.maximum(keeps, 1) + on_prune / jnp.maximum(prunes, 1)) / classes
        case "focal":
            return ((1 - corpus.keep_rate) * on_keep + corpus.keep_rate * on_prune) / tokens
        case "bce":
            return (on_keep + on_prune) / tokens
        case "pooled_bce":
            return (on_keep + on_prune) / corpus.mean_size
        case "dice":
            return 1 - (2 * hits + 1) / (2 * hits + misses + false_keeps + 1)
        case "tversky":
            errors = _MISS_WEIGHT * misses + (1 - _MISS_WEIGHT) * false_keeps
            return 1 - (hits + 1) / (hits + errors + 1)
