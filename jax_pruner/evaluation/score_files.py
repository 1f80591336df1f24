"""Writes another method's line scores, for `eval --against`."""

import contextlib
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from jax_pruner.hub import ModelFiles
from jax_pruner.jobs.score_files import write_scores
from jax_pruner.scoring.scorer import LineScores
from jax_pruner.trajectories import Trajectory


@contextlib.contextmanager
def save(
    path: str, name: str | None, backbone: ModelFiles | None = None
) -> Iterator[Callable[[Trajectory, Mapping[int, LineScores]], None]]:
    """Takes each trajectory's scores by message index. Higher is more worth keeping."""
    with write_scores(path, backbone, labelled_only=True, name=name) as write:

        def add(trajectory: Trajectory, scores: Mapping[int, LineScores]) -> None:
            outputs = [
                {"message": index, "scores": lines.tolist() if np.isfinite(lines).all() else None}
                for index, lines in scores.items()
            ]
            write(trajectory, {"outputs": outputs})

        yield add
