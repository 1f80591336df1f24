"""Line scores in a file, from which another policy needs no prefill. It holds no text. No JAX."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from jax_pruner.encoding.encoder import Encoder
from jax_pruner.encoding.windows import Window
from jax_pruner.errors import PrunerError
from jax_pruner.hub import ModelFiles
from jax_pruner.pruning import keyed
from jax_pruner.pruning.editor import Editor, Pruned
from jax_pruner.pruning.policy import Policy
from jax_pruner.pruning.scored import Scored
from jax_pruner.trajectories.files import Row

KIND = keyed.Kind("jax-pruner scores", 1)


@contextlib.contextmanager
def save_scores(
    path: str, backbone: ModelFiles, reads: dict[str, Any]
) -> Iterator[Callable[[Row, Pruned | None], None]]:
    header = {"tokenizer": {"name": backbone.name, "revision": backbone.revision}, "reads": reads}
    with keyed.write_entries(path, KIND, header) as write:

        def add(row: Row, pruned: Pruned | None) -> None:
            if row.trajectory is not None:
                write(row.trajectory.digest, pruned.scored.to_json() if pruned else {})

        yield add


class SavedScores:
    def __init__(self, path: str, policy: Policy, backbone: str | None = None) -> None:
        """`backbone` is another place to find the tokenizer that the scores were made with."""
        if policy.history == "pruned":
            raise PrunerError("saved scores keep the history that they were made with")
        self._entries = keyed.Entries(path, KIND)
        with self._entries.checked():
            named = {"name": backbone} if backbone else self._entries.header["tokenizer"]
            files = ModelFiles.open(**named)
        self.editor = Editor(policy, Encoder.load(files, Window()), lambda: files)

    def prune(self, row: Row) -> Pruned | PrunerError:
        """Raises if the file is at fault, and returns the error if only the row is."""
        assert row.trajectory is not None
        if (entry := self._entries.find(row.trajectory.digest)) is None:
            raise PrunerError(
                f"{row.place}: {self._entries.path} has no scores for this trajectory"
            )
        if "outputs" not in entry:
            return PrunerError("it could not be scored when the scores were saved")
        with self._entries.checked():
            scored = Scored.from_json(entry)
            scored.check(row.trajectory)
        try:
            return self.editor.edit(row.trajectory, scored, exact=False)
        except PrunerError as error:
            return error
