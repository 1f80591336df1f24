"""The original text of whatever was shortened, from which a pruned file is restored."""

import collections
import contextlib
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from jax_pruner.errors import PrunerError
from jax_pruner.jobs.entries import Entries, Entry, Format, document_digest, write_entries
from jax_pruner.storage import to_path
from jax_pruner.trajectories import paths
from jax_pruner.trajectories.files import Row, open_writer, read_rows
from jax_pruner.trajectories.rewriting import Spelled, Texts, by_string, rewrite_value

# Version 2 names each row's file, and holds the labels that pruning removed.
_FORMAT = Format("jax-pruner sidecar", 2)


@dataclass
class Sidecar:
    path: str
    write: Callable[[str, Entry], object]

    def add(self, target: str, row: Row, changes: Texts) -> None:
        """Unchanged rows get an entry too, so that one which was edited since is noticed."""
        key = document_digest(rewrite_value(row.record.document, changes))
        originals = list(row.record.literals(by_string(changes)).items())
        self.write(key, {"originals": originals, "file": to_path(target).name})

    def carry_over(self, target: str) -> None:
        """An earlier run's result stays at `target`, so its originals stay in the sidecar."""
        if not paths.is_stream(self.path) and paths.size_of(self.path):
            with contextlib.suppress(PrunerError):  # Then neither could be restored before.
                earlier = Entries(self.path, _FORMAT)
                for key in _keys_in(target):
                    if (entry := earlier.find(key)) is not None:
                        self.write(key, entry)


@contextlib.contextmanager
def save_sidecar(path: str) -> Iterator[Sidecar]:
    with write_entries(path, _FORMAT, {}) as write:
        yield Sidecar(path, write)


def restore(targets: Mapping[str, str], sidecar: str) -> int:
    """Writes the original of each pruned file to its target. Returns how many values came back."""
    entries, restored = Entries(sidecar, _FORMAT), 0
    twins = _Twins(entries, targets)
    for source, target in targets.items():
        rows = read_rows(source)
        first = next(rows)
        with open_writer(target, first.record) as write:
            for record, trajectory, _, place, _ in itertools.chain([first], rows):
                if trajectory is None:
                    write(record, {})
                    continue
                key = document_digest(record.document)
                if (entry := twins.next(source, key, place) or entries.find(key)) is None:
                    raise PrunerError(
                        f"{place}: not in {sidecar}: it was changed, or pruned by another run"
                    )
                with entries.checked():
                    originals = {tuple(path): Spelled(text) for path, text in entry["originals"]}
                    if not all(isinstance(json.loads(x), str | list) for x in originals.values()):
                        raise ValueError("an original is neither text nor labels")
                    write(record, originals)
                restored += len(originals)
    return restored


class _Twins:
    """Rows that differed only in dropped lines, and so look the same once pruned.

    Only their file's name and their order tell them apart, so all of them must be present.
    """

    def __init__(self, entries: Entries, sources: Iterable[str]) -> None:
        self._entries, self._keys = entries, entries.keys_with_different_entries()
        self._rows = collections.Counter[tuple[str, str | None]]()
        self._waiting: dict[tuple[str, str | None], collections.deque[Entry]] = {}
        self._files = {key: {e.get("file") for e in entries.all(key)} for key in self._keys}
        for source in sources if self._keys else ():
            if not paths.is_stream(source):
                self._rows.update(
                    self._group(source, k) for k in _keys_in(source) if k in self._keys
                )

    def next(self, source: str, key: str, place: str) -> Entry | None:
        """The entry for this row, if it has twins."""
        if key not in self._keys:
            return None
        if not self._waiting.get(group := self._group(source, key)):
            found = [e for e in self._entries.all(key) if group[1] in (None, e.get("file"))]
            is_complete = len(found) == self._rows[group] and not paths.is_stream(source)
            if not is_complete and any(
                e.get("originals") != found[0].get("originals") for e in found
            ):
                raise PrunerError(
                    f"{place}: {len(found)} different rows were pruned to this one, and "
                    f"{self._entries.path} cannot tell which it is: restore the whole pruned "
                    "file, by name, and pick the row from the result"
                )
            self._waiting[group] = collections.deque(found)
        return self._waiting[group].popleft()

    def _group(self, source: str, key: str) -> tuple[str, str | None]:
        name = to_path(source).name
        return key, name if name in self._files[key] else None


def _keys_in(path: str) -> Iterator[str]:
    return (document_digest(row.record.document) for row in read_rows(path) if row.trajectory)
