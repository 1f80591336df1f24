"""The paper's five losses, in which every output weighs the same, and one in which long ones
weigh more, so that scores can be compared across outputs."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from jax_pruner.training.config import LossName

_FOCUS = 2  # The focal exponent.
_MISS_WEIGHT = 0.7  # Tversky's weight on misses; false keeps get the rest.


class CorpusRates(NamedTuple):
    keep_rate: float  # The share of tokens that are labelled keep.
    mean_size: float  # Of an output, in the tokens or lines that the head scores.


def output_losses(
    name: LossName,
    logits: Float[Array, "T"],
    labels: Bool[Array, "T"],
    output_ids: Int[Array, "T"],
    outputs: int,
    corpus: CorpusRates,
) -> Float[Array, "outputs"]:
    """An output with no tokens has loss 0, and tokens with a negative id are padding."""
    targets = labels.astype(jnp.float32)

    def class_sums(values: Array | float) -> tuple[Array, Array]:
        by_class = jnp.stack([values * targets, values * (1 - targets)], axis=-1)
        sums = jax.ops.segment_sum(by_class, output_ids, outputs)
        return sums[:, 0], sums[:, 1]

    keeps, prunes = class_sums(1.0)
    tokens = jnp.maximum(keeps + prunes, 1)
    if name in ("bce", "pooled_bce"):
        on_keep, on_prune = class_sums(optax.sigmoid_binary_cross_entropy(logits, targets))
        return (on_keep + on_prune) / (tokens if name == "bce" else corpus.mean_size)
    if name in ("dice", "tversky"):
        hits, false_keeps = class_sums(jax.nn.sigmoid(logits))
        misses = keeps - hits
        if name == "dice":
            return 1 - (2 * hits + 1) / (2 * hits + misses + false_keeps + 1)
        return 1 - (hits + 1) / (
            hits + _MISS_WEIGHT * misses + (1 - _MISS_WEIGHT) * false_keeps + 1
        )

    margin = jnp.where(labels, logits, -logits)  # p_t is its sigmoid.
    on_keep, on_prune = class_sums(jax.nn.sigmoid(-margin) ** _FOCUS * jax.nn.softplus(-margin))
    if name == "focal":
        return ((1 - corpus.keep_rate) * on_keep + corpus.keep_rate * on_prune) / tokens
    classes = jnp.maximum(jnp.sign(keeps) + jnp.sign(prunes), 1)
    return (on_keep / jnp.maximum(keeps, 1) + on_prune / jnp.maximum(prunes, 1)) / classes
