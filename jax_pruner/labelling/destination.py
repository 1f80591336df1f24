"""The output file, and the journal that holds paid labels until that file is written."""

import contextlib
import json
import os
import threading
from collections.abc import Iterator
from pathlib import Path

import filelock
from etils import epath

from jax_pruner import storage
from jax_pruner.errors import PrunerError
from jax_pruner.labelling.chats import Label
from jax_pruner.labelling.corpus import Corpus, Key, labels_in
from jax_pruner.pruning import keyed
from jax_pruner.trajectories import paths

_KIND = keyed.Kind("jax-pruner replies", 1)


class Destination:
    def __init__(self, path: str) -> None:
        if path.endswith("/") or epath.Path(path).is_dir() or path.lower().endswith(".parquet"):
            raise PrunerError(f"-o must name a JSONL file, not {path}")
        self.path, self.journal = path, Path(f"{path}.replies")
        self.is_local_file = not (paths.is_stream(path) or storage.is_bucket(path))
        self._appending = threading.Lock()

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Two runs into one file would pay twice, and one would replace the other's labels."""
        if not self.is_local_file:
            yield
            return
        lock = filelock.FileLock(f"{self.path}.lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise PrunerError(f"another run is labelling into {self.path}") from None
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                Path(lock.lock_file).unlink()
            lock.release()

    def resume(self, corpus: Corpus) -> None:
        is_file = not paths.is_stream(self.path) and epath.Path(self.path).exists()
        if is_file and paths.size_of(self.path):
            corpus.adopt(labels_in(self.path), self.path)
        if self.is_local_file and self.journal.exists():
            corpus.adopt(self._journalled(), str(self.journal))

    def record(self, key: Key, label: Label) -> None:
        with self._appending:
            if not self.journal.exists():
                with storage.staged(self.journal) as draft:
                    draft.write_text(json.dumps(_KIND._asdict()))
            with self.journal.open("a") as file:
                # The line end comes first, so that a torn entry never runs into the next.
                file.write("\n" + json.dumps([*key, label]))
                file.flush()
                os.fsync(file.fileno())

    def write(self, corpus: Corpus) -> None:
        corpus.write(self.path)
        if self.is_local_file:
            self.journal.unlink(missing_ok=True)

    def _journalled(self) -> Iterator[tuple[Key, Label]]:
        with keyed.Entries(str(self.journal), _KIND).checked():
            for line in self.journal.read_bytes().splitlines()[1:]:
                with contextlib.suppress(json.JSONDecodeError):  # Torn; it is asked for again.
                    name, index, label = json.loads(line)
                    yield (name, index), label
