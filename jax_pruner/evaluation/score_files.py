"""A score for each line of the labelled outputs, from any method. The file holds no text."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jax_pruner.errors import PrunerError
from jax_pruner.evaluation.sample import LineScores
from jax_pruner.hub import ModelFiles
from jax_pruner.lines import count_lines
from jax_pruner.pruning import keyed, saved_scores
from jax_pruner.trajectories import Trajectory
from jax_pruner.trajectories.files import open_input

# Apart from prune's kind, which promises scores for the unlabelled outputs too.
_KIND = keyed.Kind("jax-pruner line scores", 1)

Scores = Mapping[int, LineScores]  # By message index.


@contextlib.contextmanager
def save(
    path: str, name: str | None, backbone: ModelFiles | None = None
) -> Iterator[Callable[[Trajectory, Scores], None]]:
    """Higher is more worth keeping. A head's file names the `backbone` that counts its tokens."""
    named = backbone and {"name": backbone.name, "revision": backbone.revision}
    with keyed.write_entries(path, _KIND, {"name": name, "tokenizer": named}) as write:

        def add(trajectory: Trajectory, scores: Scores) -> None:
            outputs = [
                {"message": index, "scores": lines.tolist() if np.isfinite(lines).all() else None}
                for index, lines in scores.items()
            ]
            write(trajectory.digest, {"outputs": outputs})

        yield add


class ScoreFile:
    """Also reads what `prune --save-scores` writes, which lacks the outputs that guards keep."""

    def __init__(self, path: str) -> None:
        self._entries = keyed.Entries(path, kind_of(path) or _KIND)
        self.path, self.name = path, str(self._entries.header.get("name") or "")

    def backbone(self) -> ModelFiles:
        with self._entries.checked():
            if not (named := self._entries.header.get("tokenizer")):
                raise PrunerError(f"{self.path} is not a head's: give it to --against")
            return ModelFiles.open(**named)

    def read(self, trajectories: Sequence[Trajectory]) -> list[LineScores | None]:
        """For each labelled output, in order."""
        found: list[LineScores | None] = []
        for number, trajectory in enumerate(trajectories, 1):
            if (entry := self._entries.find(trajectory.digest)) is None:
                name = trajectory.task_id or number
                raise PrunerError(f"{self.path} has no scores for labelled trajectory {name!r}")
            with self._entries.checked():
                saved = {output["message"]: output["scores"] for output in entry["outputs"]}
                found += [
                    _checked(saved[index], count_lines(output.text)) if index in saved else None
                    for index, output in trajectory.labelled.items()
                ]
        return found


def kind_of(path: str) -> keyed.Kind | None:
    with open_input(path) as stream:
        start = stream.read(256)
    return next((k for k in (_KIND, saved_scores.KIND) if f'"{k.format}"' in start), None)


def _checked(scores: Any, lines: int) -> LineScores:
    values = np.full(lines, np.nan) if scores is None else np.array(scores, float)
    if values.shape != (lines,):
        raise ValueError(f"{values.size} scores for an output of {lines} lines")
    return values
