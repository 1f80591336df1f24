"""Line scores in a file, from which a policy can be run with no prefill. It holds no text.

An entry is `TrajectoryScores.to_json`, or only its scores if the writer has nothing else.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jax_pruner.errors import PrunerError
from jax_pruner.hub import ModelFiles
from jax_pruner.jobs.entries import Entries, Entry, Format, write_entries
from jax_pruner.lines import count_lines
from jax_pruner.policy.editor import Editor
from jax_pruner.policy.guards.long_json import split_points
from jax_pruner.policy.scores import TrajectoryScores
from jax_pruner.scoring.scorer import LineScores
from jax_pruner.trajectories import Trajectory
from jax_pruner.trajectories.files import open_input

FORMAT = Format("jax-pruner scores", 2)
_LABELLED_ONLY = Format("jax-pruner line scores", 1)  # What version 1's `eval` wrote.


@contextlib.contextmanager
def write_scores(
    path: str, backbone: ModelFiles | None, *, labelled_only: bool, **header: Any
) -> Iterator[Callable[[Trajectory, Entry], object]]:
    """A head's file names the `backbone` whose tokenizer counted its tokens."""
    named = backbone and {"name": backbone.name, "revision": backbone.revision}
    header |= {"tokenizer": named, "labelled_only": labelled_only}
    with write_entries(path, FORMAT, header) as write:
        yield lambda trajectory, entry: write(trajectory.digest, entry)


def is_score_file(path: str) -> bool:
    with open_input(path) as stream:
        start = stream.read(256)
    return any(f'"{known.format}"' in start for known in (FORMAT, _LABELLED_ONLY))


class ScoreFile:
    def __init__(self, path: str) -> None:
        self.path, self._entries = path, Entries(path, FORMAT, _LABELLED_ONLY)
        header = self._entries.header
        self.name = str(header.get("name") or "")
        self.labelled_only = header.get("labelled_only", header["format"] == _LABELLED_ONLY.format)

    def backbone(self, copy: str | None = None) -> ModelFiles:
        """The model whose tokenizer goes with these scores. `copy` is another place to find it."""
        with self._entries.checked():
            if not (named := {"name": copy} if copy else self._entries.header.get("tokenizer")):
                raise PrunerError(f"{self.path} is not a head's: give it to --against")
            return ModelFiles.open(**named)

    def find(self, trajectory: Trajectory, name: str) -> Entry:
        if (entry := self._entries.find(trajectory.digest)) is None:
            raise PrunerError(f"{self.path} has no scores for {name}")
        return entry

    def line_scores(
        self, trajectory: Trajectory, entry: Entry, past_only: bool = False
    ) -> dict[int, LineScores]:
        found = {}
        with self._entries.checked():
            for output in entry["outputs"]:
                index, saved = output["message"], output["scores"]
                saved = output.get("past_scores", saved) if past_only else saved
                text = trajectory.messages[index].text
                if saved and len(saved) != count_lines(text) and split_points(text):
                    continue  # `prune` scored this output's pieces, and labels are for lines.
                lines = count_lines(text)
                found[index] = np.full(lines, np.nan) if saved is None else np.array(saved, float)
                if found[index].shape != (lines,):
                    raise ValueError(f"{found[index].size} scores for an output of {lines} lines")
        return found

    def trajectory_scores(
        self, trajectory: Trajectory, entry: Entry, editor: Editor
    ) -> TrajectoryScores:
        """Version 1 knew few guards, so today's are worked out from the text."""
        if self._entries.header["version"] > 1:
            with self._entries.checked():
                return TrajectoryScores.from_json(entry, trajectory.messages)
        scores = self.line_scores(trajectory, entry)
        measured = editor.measure(trajectory, scores.keys() & editor.policy.eligible(trajectory))
        for index, output in measured.outputs.items():
            output.fill(scores[index])
        return measured
