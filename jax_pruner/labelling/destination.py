"""The output file, and the paid labels that wait beside it until it is written."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from jax_pruner import storage
from jax_pruner.errors import PrunerError
from jax_pruner.jobs.runner import Runner, folder_beside
from jax_pruner.labelling.chats import Label
from jax_pruner.labelling.corpus import Key, LabelSet, labels_in
from jax_pruner.trajectories import paths


class Destination:
    def __init__(self, path: str) -> None:
        if (
            path.endswith("/")
            or storage.to_path(path).is_dir()
            or path.lower().endswith(".parquet")
        ):
            raise PrunerError(f"-o must name a JSONL file, not {path}")
        self.path, self._first_journal = path, Path(f"{path}.replies")
        self.is_local_file = not (paths.is_stream(path) or storage.is_bucket(path))
        self.runner = Runner(folder_beside(path) if self.is_local_file else None)

    def resume(self, chats: LabelSet) -> None:
        if not paths.is_stream(self.path) and paths.size_of(self.path):
            chats.adopt(labels_in(self.path), self.path)
        saved = map(self.runner.load, self.runner.finished())
        chats.adopt(
            (((name, index), label) for name, index, label in saved), str(self.runner.folder)
        )
        if self.is_local_file and self._first_journal.exists():
            chats.adopt(self._from_first_journal(), str(self._first_journal))

    def record(self, key: Key, label: Label) -> None:
        self.runner.save("{}-{}".format(*key), [*key, label])

    def write(self, chats: LabelSet) -> None:
        chats.write(self.path)
        self.runner.clear()
        if self.is_local_file:
            self._first_journal.unlink(missing_ok=True)

    def _from_first_journal(self) -> Iterator[tuple[Key, Label]]:
        """The first release kept a stopped job's labels in one file, after a header."""
        for line in self._first_journal.read_bytes().splitlines()[1:]:
            with contextlib.suppress(ValueError):  # A torn entry is asked for again.
                name, index, label = json.loads(line)
                yield (name, index), label
