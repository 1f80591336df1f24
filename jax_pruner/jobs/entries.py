"""The form of score files and sidecars: JSONL with a versioned header, then one entry a trajectory.

A reader indexes the entries' places on disk, so rows may come in any order and memory stays flat.
"""

import contextlib
import functools
import hashlib
import json
import re
import sqlite3
import weakref
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple, cast

from jax_pruner.errors import PrunerError, check_version
from jax_pruner.trajectories.files import GZIP_FAULTS, open_input, open_output
from jax_pruner.trajectories.paths import is_stream

Entry = dict[str, Any]

_KEY = re.compile(rb'"key":\s*"([0-9a-f]{32})"')
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, RecursionError, *GZIP_FAULTS)


class Format(NamedTuple):
    format: str
    version: int


def document_digest(document: Any) -> str:
    """The same however the document is spaced or escaped, and whichever release reads it."""
    canonical = json.dumps(document, sort_keys=True, default=repr)
    return hashlib.sha256(canonical.encode()).hexdigest()[:32]


@contextlib.contextmanager
def write_entries(
    path: str, kind: Format, header: Entry
) -> Iterator[Callable[[str, Entry], object]]:
    with open_output(path) as stream:
        stream.write(json.dumps(kind._asdict() | header) + "\n")
        yield lambda key, entry: stream.write(
            json.dumps({"key": key} | entry, separators=(",", ":")) + "\n"
        )


class Entries:
    def __init__(self, path: str, kind: Format, *older: Format) -> None:
        """`older` are names that the format had in earlier releases."""
        if is_stream(path):
            raise PrunerError(f"a {kind.format} file cannot be read from a pipe: name the file")
        self.path, self._last, self._open = path, 0, contextlib.ExitStack()
        weakref.finalize(self, self._open.close)
        self._stream = cast(IO[bytes], self._open.enter_context(open_input(path)).buffer)
        try:
            self.header = json.loads(self._stream.readline(2**20))
        except _DAMAGE:
            self.header = None
        found = self.header.get("format") if isinstance(self.header, dict) else None
        if not (versions := [known.version for known in (kind, *older) if known.format == found]):
            raise PrunerError(f"{path} is not a {kind.format} file")
        check_version(path, self.header.get("version"), versions[0])

    def find(self, key: str) -> Entry | None:
        """Among several entries with this key, the next after the one that was last found."""
        query = "SELECT min(start) FROM places WHERE key = ? AND start > ?"
        for after in (self._last, 0):
            if start := self._index.execute(query, (key, after)).fetchone()[0]:
                return self._read(start)
        return None

    def all(self, key: str) -> list[Entry]:
        query = "SELECT start FROM places WHERE key = ? ORDER BY start"
        return [self._read(start) for (start,) in self._index.execute(query, (key,)).fetchall()]

    def keys_with_different_entries(self) -> set[str]:
        query = "SELECT key FROM places GROUP BY key HAVING count(DISTINCT content) > 1"
        return {key for (key,) in self._index.execute(query)}

    @contextlib.contextmanager
    def checked(self) -> Iterator[None]:
        """Blames the file for whatever goes wrong in using one of its entries."""
        try:
            yield
        except PrunerError:
            raise
        except _DAMAGE as error:
            raise PrunerError(f"{self.path} is damaged: {error!r:.200}") from error

    def _read(self, start: int) -> Entry:
        self._last = self._stream.seek(start)
        with self.checked():
            return dict(json.loads(self._stream.readline()))

    @functools.cached_property
    def _index(self) -> sqlite3.Connection:
        index = sqlite3.connect("", check_same_thread=False)  # Unnamed, so in a temporary file.
        self._open.callback(index.close)
        index.execute(
            "CREATE TABLE places (key, start, content, PRIMARY KEY (key, start)) WITHOUT ROWID"
        )
        with self.checked():
            index.executemany("INSERT INTO places VALUES (?, ?, ?)", self._places())
        return index

    def _places(self) -> Iterator[tuple[str, int, int]]:
        start = self._stream.tell()
        for line in self._stream:
            if key := _KEY.search(line):
                yield key[1].decode(), start, hash(line)
            start += len(line)
