"""How well line scores agree with line labels, pooled over all lines."""

import numpy as np
from jaxtyping import Bool, Float


def auc(scores: Float[np.ndarray, "N"], labels: Bool[np.ndarray, "N"]) -> float:
    """The chance that a kept line outscores a pruned one; ties count half. 0.5 with one class."""
    pruned, kept = np.sort(scores[~labels]), scores[labels]
    if not len(pruned) or not len(kept):
        return 0.5
    below = np.searchsorted(pruned, kept, "left") + np.searchsorted(pruned, kept, "right")
    return float(below.mean() / (2 * len(pruned)))


def agreement(kept: Bool[np.ndarray, "N"], labels: Bool[np.ndarray, "N"]) -> dict[str, float]:
    hits, predicted, actual = (int(x.sum()) for x in (kept & labels, kept, labels))
    return {
        "precision": hits / predicted if predicted else 1.0,
        "recall": hits / actual if actual else 1.0,
        "f1": 2 * hits / (predicted + actual) if predicted + actual else 1.0,
    }


def best_f1(scores: Float[np.ndarray, "N"], labels: Bool[np.ndarray, "N"]) -> float:
    """F1 at the threshold where it is highest."""
    order = np.argsort(-scores, kind="stable")
    f1 = 2 * np.cumsum(labels[order]) / (np.arange(1, len(order) + 1) + labels.sum())
    return float(f1[np.append(np.diff(scores[order]) != 0, True)].max())


def threshold_for_recall(
    scores: Float[np.ndarray, "N"], labels: Bool[np.ndarray, "N"], recall: float
) -> float:
    """The highest threshold that at least this share of the kept lines reaches."""
    kept = np.sort(scores[labels])[::-1]
    return float(kept[int(np.ceil(recall * len(kept) - 1e-9)) - 1])
