"""Scores the validation lines on all hosts, and gives every host the same result."""

from typing import NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import Bool, Float

from jax_pruner.errors import PrunerError
from jax_pruner.heads import metrics
from jax_pruner.heads.base import Head
from jax_pruner.heads.features import line_features, voted_logits
from jax_pruner.training.batches import validation_batches
from jax_pruner.training.config import Training
from jax_pruner.training.corpus import Split
from jax_pruner.training.step import Steps, Weights


class Validation(NamedTuple):
    logits: Float[np.ndarray, "N"]
    labels: Bool[np.ndarray, "N"]

    def scores(self, threshold: float = 0.0) -> dict[str, float]:
        return {
            "auc": metrics.auc(self.logits, self.labels),
            "best_f1": metrics.best_f1(self.logits, self.labels),
            **metrics.agreement(self.logits >= threshold, self.labels),
        }


def validate(
    steps: Steps, weights: Weights, split: Split, outputs_per_step: int, past_only: bool = False
) -> Validation:
    edges = np.cumsum([0, *(entry.lines for entry in split.entries)])
    mine = np.zeros((2, edges[-1]), np.float32)  # Other hosts' lines stay 0.
    for batch, placed in validation_batches(split, outputs_per_step, past_only):
        per_token = jax.device_get(steps.predict(weights, batch))
        for example, device, tokens, lines, labels in placed:
            values = np.stack([x[device, tokens] for x in per_token], axis=-1)
            logits = voted_logits(
                line_features(len(labels), lines, values, np.empty((len(labels), 0)))
            )
            mine[:, edges[example] : edges[example + 1]] = logits, labels
    logits, labels = multihost_utils.process_allgather(mine).sum(axis=0)
    if not np.isfinite(logits).all():
        raise PrunerError("the head's scores on the validation set are not finite")
    return Validation(logits, labels > 0)


def calibrate(
    steps: Steps, weights: Weights, split: Split, settings: Training
) -> tuple[Head, dict[str, float]]:
    """Shifts the logits, so that in each mode 0.5 keeps the target share of labelled lines."""
    thresholds, scores = [], dict[str, float]()
    has_two_modes = split.hints.PAST_COUNT < split.hints.COUNT
    for prefix in ("", "past_")[: 1 + has_two_modes]:
        validation = validate(steps, weights, split, settings.outputs_per_step, bool(prefix))
        recall = settings.target_recall
        thresholds.append(
            0.0 if recall is None else metrics.threshold_for_recall(*validation, recall)
        )
        scores |= {prefix + name: x for name, x in validation.scores(thresholds[-1]).items()}
    head = steps.head(jax.device_put(jax.device_get(weights)))
    head.shift(past_only=thresholds[-1], with_hindsight=thresholds[0])
    return head, scores
