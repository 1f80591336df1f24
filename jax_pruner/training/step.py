"""One optimiser step and one validation step, under pmap. The head is replicated."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, UInt32

from jax_pruner.heads.base import Examples, Head
from jax_pruner.heads.layers import Dropout, Statistic
from jax_pruner.heads.token_head import vote
from jax_pruner.training import losses
from jax_pruner.training.config import Training
from jax_pruner.training.losses import CorpusRates

_AXIS = "devices"
_TILE = 1024  # Tokens.
Sums = Float[Array, "M 2 outputs"]  # By member of the head, and by class.
Weights = dict[str, Any]


class Learner(NamedTuple):
    weights: Weights
    optimiser: optax.OptState
    key: UInt32[Array, "2"]
    skipped: Int[Array, ""]


class Report(NamedTuple):
    loss: Float[Array, ""]
    gradient_norm: Float[Array, ""]
    stopping: Bool[Array, ""]  # Whether any host was told to stop.


def schedule(settings: Training, steps: int) -> optax.Schedule:
    return optax.warmup_cosine_decay_schedule(
        0, settings.learning_rate, int(settings.warmup * steps), steps, settings.final_learning_rate
    )


class Steps:
    def __init__(self, head: Head, settings: Training, steps: int, rates: CorpusRates) -> None:
        self._graph, self._statistics = nnx.graphdef(head), nnx.state(head, Statistic)
        parameters = nnx.state(head, nnx.Param)
        self._settings, self._rates = settings, rates
        self._is_tiled = head.unit == "token"  # Lines are judged with their whole output.
        self._members = head.member_count
        self._optimiser = optax.chain(
            optax.clip_by_global_norm(settings.clip_norm),
            optax.adamw(
                schedule(settings, steps), b2=settings.beta2, weight_decay=settings.weight_decay
            ),
        )
        weights, key = nnx.to_pure_dict(parameters), jax.random.PRNGKey(settings.seed)
        self.initial = Learner(weights, self._optimiser.init(weights), key, jnp.int32(0))
        self.train: Callable[..., tuple[Learner, Report]] = jax.pmap(
            self._train, _AXIS, in_axes=(None, 0, 0), out_axes=None
        )
        self.predict = jax.pmap(self._predict, _AXIS, in_axes=(None, 0))

    def head(self, weights: Weights) -> Head:
        return nnx.merge(self._graph, weights, self._statistics, copy=True)

    def loss_and_gradients(
        self, weights: Weights, batch: Examples, key: Array
    ) -> tuple[Float[Array, ""], Weights]:
        """One device's part of the mean over the whole step's outputs.

        A token head goes tile by tile, so that its activations stay in cache and padding is
        skipped. The loss's slope in each sum is known first, so a tile needs only one pass.
        """
        name, outputs = self._settings.loss, self._settings.outputs_per_step
        row: Any = jax.tree.map(jnp.asarray, batch)
        counts = losses.class_sums(1.0, row.labels, row.output_ids, outputs)
        size = math.gcd(len(row.labels), _TILE) if self._is_tiled else len(row.labels)
        tiles = -(-jnp.sum(row.output_ids >= 0) // size)

        def loss(sums: Sums) -> Float[Array, ""]:
            each = jax.vmap(lambda own: losses.output_losses(name, own, counts, self._rates))
            return each(sums).mean()

        def sums_of(weights: Weights, number: Array) -> Sums:
            tile = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, number * size, size), row)
            dropout = Dropout(self._settings.dropout, key)
            dropout = dropout.fork(number) if self._is_tiled else dropout
            logits = self.head(weights).training_logits(tile, outputs, dropout)
            terms = losses.terms(name, logits, tile.labels)
            by_member = jax.vmap(losses.class_sums, in_axes=(0, None, None, None))
            return by_member(terms, tile.labels, tile.output_ids, outputs)

        def total(of_tile: Callable[[Array], Any], zero: Any) -> Any:
            return jax.lax.fori_loop(0, tiles, lambda n, x: optax.tree.add(x, of_tile(n)), zero)

        def with_gradients(number: Array) -> tuple[Sums, Weights]:
            sums, pull_back = jax.vjp(lambda weights: sums_of(weights, number), weights)
            return sums, pull_back(slopes)[0]

        sums = zero = jnp.zeros((self._members, 2, outputs))
        if name in losses.OVERLAP_LOSSES:
            sums = total(lambda number: sums_of(weights, number), zero)
        slopes = jax.grad(loss)(sums)
        sums, gradients = total(with_gradients, (zero, optax.tree.zeros_like(weights)))
        return loss(sums), gradients

    def _train(
        self, learner: Learner, batch: Examples, stopping: Bool[Array, ""]
    ) -> tuple[Learner, Report]:
        next_key, key = jax.random.split(learner.key)
        key = jax.random.fold_in(key, jax.lax.axis_index(_AXIS))
        local = self.loss_and_gradients(learner.weights, batch, key)
        (loss, gradients), stops = jax.lax.psum((local, stopping.astype(jnp.int32)), _AXIS)
        updates, optimiser = self._optimiser.update(gradients, learner.optimiser, learner.weights)
        norm = optax.tree.norm(gradients)
        is_finite = jnp.isfinite(loss) & jnp.isfinite(norm)
        weights, optimiser = optax.tree.where(
            is_finite,
            (optax.apply_updates(learner.weights, updates), optimiser),
            (learner.weights, learner.optimiser),
        )
        skipped = learner.skipped + ~is_finite
        return Learner(weights, optimiser, next_key, skipped), Report(loss, norm, stops > 0)

    def _predict(
        self, weights: Weights, batch: Examples
    ) -> tuple[Float[Array, "T"], Float[Array, "T"]]:
        row = jax.tree.map(jnp.asarray, batch)
        logits = self.head(weights).predicted_logits(row, self._settings.outputs_per_step)
        return vote(logits, jnp.asarray(batch.line_ids)), logits
