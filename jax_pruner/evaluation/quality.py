"""Measures a pruner on labelled outputs, as users get it: guards applied, markers counted."""

from collections.abc import Callable, Iterable

import numpy as np

from jax_pruner.errors import PrunerError
from jax_pruner.head import metrics
from jax_pruner.pruning.policy import whole
from jax_pruner.pruning.pruner import Pruner
from jax_pruner.trajectories import Trajectory


def evaluate(
    pruner: Pruner,
    trajectories: Iterable[Trajectory],
    on_trajectory: Callable[[], object] = lambda: None,
) -> dict[str, float]:
    """AUC and best F1 judge the scores; the rest judge the text that comes out."""
    tokenizer, policy = pruner.reader.encoder.tokenizer, pruner.policy
    scores, labels, results = [], [], []
    for trajectory, scored in pruner.score(trajectories, lambda t: t, lambda t: t.labelled):
        if isinstance(scored, PrunerError):
            raise scored
        on_trajectory()
        candidates = policy.candidates(trajectory)
        for index, output in trajectory.labelled.items():
            scores.append(np.nan_to_num(scored[index], nan=1.0))
            labels.append(output.labels)
            if index in candidates:
                result = policy.apply(output.text, scored[index], tokenizer)
            else:
                result = whole(output.text, tokenizer.count([output.text]))
            results.append(result._replace(text=""))
    all_scores, all_labels = np.concatenate(scores), np.concatenate(labels)
    before = sum(result.tokens_before for result in results)
    after = sum(result.tokens_after for result in results)
    return {
        "outputs": len(results),
        "lines": len(all_labels),
        "threshold": policy.threshold,
        "auc": metrics.auc(all_scores, all_labels),
        "best_f1": metrics.best_f1(all_scores, all_labels),
        **metrics.agreement(np.concatenate([result.kept for result in results]), all_labels),
        "tokens_before": before,
        "tokens_after": after,
        "tokens_removed": 1 - after / before,
    }
