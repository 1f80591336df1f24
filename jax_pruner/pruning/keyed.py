"""The form of score files and sidecars: JSONL with a versioned header, then one entry a trajectory.

Entries are in the job's order, so a reader that follows that order needs no index and no memory.
"""

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from jax_pruner.errors import PrunerError
from jax_pruner.trajectories.files import open_input, open_output

Entry = dict[str, Any]


class Kind(NamedTuple):
    format: str
    version: int


def document_digest(document: Any) -> str:
    """The same however the document is spaced or escaped, and whichever release reads it."""
    return hashlib.sha256(json.dumps(document, default=repr).encode()).hexdigest()[:32]


@contextlib.contextmanager
def write_entries(path: str, kind: Kind, header: Entry) -> Iterator[Callable[[str, Entry], object]]:
    with open_output(path) as stream:
        stream.write(json.dumps(kind._asdict() | header) + "\n")
        yield lambda key, entry: stream.write(
            json.dumps({"key": key} | entry, separators=(",", ":")) + "\n"
        )


class Entries:
    def __init__(self, path: str, kind: Kind) -> None:
        self.path, self._lines = path, self._read()
        try:
            self.header = json.loads(next(self._lines, ""))
        except (ValueError, RecursionError):
            self.header = None
        if not isinstance(self.header, dict) or self.header.get("format") != kind.format:
            raise PrunerError(f"{path} is not a {kind.format} file")
        if (version := self.header.get("version")) not in range(1, kind.version + 1):
            raise PrunerError(
                f"{path} has format version {version}, and this release reads up to "
                f"{kind.version}: upgrade jax-pruner"
            )

    def find(self, key: str) -> Entry | None:
        """The next entry with this key, going round to the file's start if need be."""
        for _ in range(2):
            for line in self._lines:
                if key in line[:64]:
                    with self.checked():
                        return dict(json.loads(line))
            self._lines = self._read()
            next(self._lines, None)
        return None

    @contextlib.contextmanager
    def checked(self) -> Iterator[None]:
        """Blames the file for whatever goes wrong in using one of its entries."""
        try:
            yield
        except PrunerError:
            raise
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise PrunerError(f"{self.path} is damaged: {error!r:.200}") from error

    def _read(self) -> Iterator[str]:
        with open_input(self.path) as stream:
            yield stream.readline(2**20).removeprefix("\ufeff")
            yield from stream
