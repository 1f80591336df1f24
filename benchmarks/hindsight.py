"""Fits the hindsight labeller's weights to labelled outputs, and prints them as source.

python benchmarks/hindsight.py train.jsonl.gz
"""

import numpy as np
import typer
from sklearn.linear_model import LogisticRegression

from jax_pruner.heads import metrics
from jax_pruner.labelling.cues import find_cues
from jax_pruner.trajectories.files import read_labelled


def main(labelled: list[str]) -> None:
    rows, labels = [], []
    for trajectory in read_labelled(labelled):
        for index, _, cues in find_cues(trajectory.messages, trajectory.labelled):
            rows.append(np.stack(list(cues.values()), axis=1))
            labels.append(trajectory.messages[index].labels)
    x, y = np.concatenate(rows), np.concatenate(labels)
    weights = LogisticRegression(max_iter=300).fit(x, y).coef_[0].round(1)
    scores = x @ weights
    enough = max(np.arange(-50, 50) / 10, key=lambda t: metrics.agreement(scores >= t, y)["f1"])
    print(f"_WEIGHTS = {dict(zip(cues, weights.tolist(), strict=True))}\n_ENOUGH = {enough}")
    print(f"# AUC {metrics.auc(scores, y):.3f} on the lines that it was fitted to")


if __name__ == "__main__":
    typer.run(main)
