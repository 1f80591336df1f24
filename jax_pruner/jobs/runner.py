"""Runs a job piece by piece, so that a rerun or another host skips the pieces that are finished.

`prune`, `extract` and `label` all resume through this. A finished piece is a JSON file in the
job's folder, and it appears whole or not at all.
"""

import contextlib
import json
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jax_pruner import storage
from jax_pruner.errors import PrunerError
from jax_pruner.streams import prepared_ahead, read_ahead

_POLL_SECONDS = (
    0.5  # Hosts wait on files, as they may finish further apart than a collective waits.
)


def folder_beside(output: str) -> Path:
    """Where a job that writes `output` keeps its pieces until it ends."""
    path = storage.to_path(output)
    return storage.hidden_beside(path if storage.is_bucket(output) else path.resolve(), "job")


@dataclass
class Runner:
    folder: Path | None  # Without one, nothing is kept, and every host does every piece.
    host: int = 0
    hosts: int = 1
    reused: int = 0  # Pieces that were found finished.

    @contextlib.contextmanager
    def claimed(self, subject: storage.Place) -> Iterator[None]:
        """Keeps other jobs out of the folder. Other hosts leave only once the first has."""
        if self.folder is None:
            yield
            return
        running = self.folder / ".running"
        with contextlib.ExitStack() as stack:
            if self.host == 0 and not storage.is_bucket(self.folder):
                self.folder.mkdir(parents=True, exist_ok=True)
                stack.callback(self._remove_if_empty)
                stack.enter_context(storage.locked(self.folder / ".lock", subject))
            if self.host == 0 and self.hosts > 1:
                self._remove_signals()
                storage.write_json(running, {})
                stack.callback(running.unlink, missing_ok=True)
                stack.callback(self._remove_signals)
            if self.hosts > 1:
                from jax_pruner.hosts import require_shared

                require_shared(running)
            yield
        while self.host > 0 and running.exists():
            time.sleep(_POLL_SECONDS)

    def run[Item, Prepared](
        self,
        pieces: Callable[[], Iterable[tuple[str, Item]]],
        prepare: Callable[[Item], Prepared],
        finish: Callable[[Prepared], Any],
        in_step: bool = False,
    ) -> Iterator[tuple[Item, Any]]:
        """Gives the first host each piece's item and result, in order. Other hosts get nothing.

        `pieces` gives (name, item) pairs. Each item is prepared in a thread while the one before
        is finished. Hosts take turns at pieces, or if they share a backbone, do all `in_step`.
        """

        def results(start: int, step: int) -> Iterator[tuple[Item, Any]]:
            def look_up() -> Iterator[tuple[str, Item, bool]]:
                for number, (name, item) in enumerate(pieces()):
                    if number % step == start:
                        yield name, item, self.has(name)

            def start_on(piece: tuple[str, Item, bool]) -> tuple[str, Item, list[Prepared]]:
                name, item, is_finished = piece
                return name, item, [] if is_finished else [prepare(item)]

            for name, item, prepared in prepared_ahead(read_ahead(look_up()), start_on):
                self.reused += not prepared
                result = finish(*prepared) if prepared else self.load(name)
                if prepared and (self.host == 0 or step > 1):
                    self.save(name, result)
                yield item, result

        if self.hosts > 1 and self.folder is not None and not in_step:
            for _ in results(self.host, self.hosts):
                pass
            storage.write_json(self._signal(self.host), {})
            if self.host > 0:
                return
            while not all(self._signal(host).exists() for host in range(self.hosts)):
                time.sleep(_POLL_SECONDS)
        for result in results(0, 1):
            if self.host == 0:
                yield result

    def has(self, name: str) -> bool:
        return self.folder is not None and self._path(name).exists()

    def save(self, name: str, result: Any) -> None:
        if self.folder is not None:
            storage.write_json(self._path(name), result, indent=None)

    def load(self, name: str) -> Any:
        try:
            return json.loads(self._path(name).read_bytes())
        except ValueError as error:
            raise PrunerError(
                f"{self._path(name)} is damaged: delete it, and run the job again"
            ) from error

    def finished(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob("*.json")) if self.folder else []

    def clear(self) -> None:
        """Removes the pieces, and any drafts of them, once the job's result is safe."""
        is_mine = self.folder is not None and self.host == 0 and self.folder.exists()
        for path in list(self.folder.iterdir()) if self.folder and is_mine else ():
            if path.name not in (".lock", ".running"):
                path.unlink(missing_ok=True)

    def _path(self, name: str) -> Path:
        assert self.folder is not None
        return self.folder / f"{name}.json"

    def _signal(self, host: int) -> Path:
        """A host writes this file when it has finished its share."""
        assert self.folder is not None
        return self.folder / f".host-{host}"

    def _remove_signals(self) -> None:
        for host in range(self.hosts):
            self._signal(host).unlink(missing_ok=True)

    def _remove_if_empty(self) -> None:
        assert self.folder is not None
        with contextlib.suppress(OSError):
            self.folder.rmdir()
