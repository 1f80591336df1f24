"""One optimiser step and one validation step, under pmap. The head is replicated."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, UInt32

from jax_pruner.head.layers import NO_DROPOUT, Dropout, Statistic
from jax_pruner.head.line_head import LineHead
from jax_pruner.head.saving import Head
from jax_pruner.head.voting import vote
from jax_pruner.training.batches import Batch
from jax_pruner.training.config import Training
from jax_pruner.training.losses import CorpusRates, output_losses

_AXIS = "devices"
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
        self._optimiser = optax.chain(
            optax.clip_by_global_norm(settings.clip_norm),
            optax.adamw(schedule(settings, steps), weight_decay=settings.weight_decay),
        )
        weights, key = nnx.to_pure_dict(parameters), jax.random.PRNGKey(settings.seed)
        self.initial = Learner(weights, self._optimiser.init(weights), key, jnp.int32(0))
        self.train: Callable[..., tuple[Learner, Report]] = jax.pmap(
            self._train, _AXIS, in_axes=(None, 0, 0), out_axes=None
        )
        self.predict = jax.pmap(self._predict, _AXIS, in_axes=(None, 0))

    def head(self, weights: Weights) -> Head:
        return nnx.merge(self._graph, weights, self._statistics, copy=True)

    def loss(self, weights: Weights, batch: Batch, key: Array) -> Float[Array, ""]:
        """One device's part of the mean over the whole step's outputs."""
        settings, outputs = self._settings, self._settings.outputs_per_step
        logits = self._logits(weights, batch, Dropout(settings.dropout, key))
        labels, output_ids = jnp.asarray(batch.labels), jnp.asarray(batch.output_ids)
        losses = jax.vmap(
            lambda own: output_losses(settings.loss, own, labels, output_ids, outputs, self._rates)
        )(logits)
        return losses.mean(axis=0).sum() / outputs

    def _train(
        self, learner: Learner, batch: Batch, stopping: Bool[Array, ""]
    ) -> tuple[Learner, Report]:
        next_key, key = jax.random.split(learner.key)
        key = jax.random.fold_in(key, jax.lax.axis_index(_AXIS))
        local = jax.value_and_grad(self.loss)(learner.weights, batch, key)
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
        self, weights: Weights, batch: Batch
    ) -> tuple[Float[Array, "T"], Float[Array, "T"]]:
        logits = self._logits(weights, batch, NO_DROPOUT).mean(axis=0)
        return logits, vote(logits, jnp.asarray(batch.line_ids))

    def _logits(self, weights: Weights, batch: Batch, dropout: Dropout) -> Float[Array, "M T"]:
        """A row for each member of the head."""
        head, row = self.head(weights), jax.tree.map(jnp.asarray, batch)
        if isinstance(head, LineHead):
            return head(row.states, row.hints, row.output_ids, dropout)
        return head(row.states[:, 0], row.line_counts, dropout)[None]
