"""A job's finished blocks, kept beside its output until the job is done. They hold no text.

A block is named by a digest of its rows and the job's settings. So a rerun finds exactly the work
that still applies, whatever has changed, and hosts need no plan to agree on.
"""

import contextlib
import hashlib
import json
import re
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from etils import epath

from jax_pruner import storage
from jax_pruner.errors import PrunerError
from jax_pruner.pruning.editor import Editor, Pruned
from jax_pruner.pruning.keyed import document_digest
from jax_pruner.trajectories.files import Row

Results = list[Pruned | PrunerError]

_VERSION = 1  # Of what a block holds. Another version's blocks are never found.
_DRAFT = re.compile(r"\.(.*)\.[0-9a-f]{8}\.partial")  # As `storage.staged` names them.


class Ledger:
    def __init__(self, output: str, settings: str) -> None:
        place = epath.Path(output if storage.is_bucket(output) else Path(output).resolve())
        self.folder = place.parent / f".{place.name[:64]}.job"
        self.running = self.folder / "running"
        self._settings = f"{_VERSION} {settings}"

    @contextlib.contextmanager
    def opened(self, targets: Collection[str], hosts: int = 1) -> Iterator[None]:
        """For the host that writes the `targets`. Finished blocks are kept only if it fails."""
        if self.running.exists():
            _remove_drafts(targets)
        for host in range(hosts):
            self._signal(host).unlink(missing_ok=True)
        storage.write_json(self.running, {"hosts": hosts})
        try:
            yield
        except BaseException:
            self.running.unlink(missing_ok=True)
            if self.folder.exists() and not any(self.folder.iterdir()):
                self.folder.rmtree()
            raise
        self.folder.rmtree()

    def path_of(self, number: int, rows: Sequence[Row]) -> epath.Path:
        digests = [self._settings, *(document_digest(row.record.document) for row in rows)]
        digest = hashlib.sha256(" ".join(digests).encode()).hexdigest()[:32]
        return self.folder / f"{number:06}-{digest}.json"

    def finish_share(self, host: int) -> None:
        storage.write_json(self._signal(host), {})

    def wait_for_shares(self, hosts: int) -> None:
        """Waits on files, as hosts may finish further apart than a collective would wait."""
        while not all(self._signal(host).exists() for host in range(hosts)):
            time.sleep(0.5)

    def wait_for_output(self) -> None:
        while self.running.exists():
            time.sleep(0.5)

    def _signal(self, host: int) -> epath.Path:
        return self.folder / f"host-{host}"


def save_block(path: epath.Path, results: Results) -> None:
    saved = [r.to_json() if isinstance(r, Pruned) else str(r) for r in results]
    with storage.staged(path) as draft:
        draft.write_text(json.dumps(saved, separators=(",", ":")))


def load_block(path: epath.Path, rows: Sequence[Row], editor: Editor) -> Results:
    try:
        saved = json.loads(path.read_bytes())
    except ValueError as error:
        raise PrunerError(f"{path} is damaged: delete it, and run the job again") from error
    return [
        editor.replay(row.trajectory, result)
        if row.trajectory and isinstance(result, dict)
        else PrunerError(result)
        for row, result in zip(rows, saved, strict=True)
    ]


def _remove_drafts(targets: Collection[str]) -> None:
    """What a killed run left of these files."""
    places = [Path(target).resolve() for target in targets if not storage.is_bucket(target)]
    drafted = {(place.parent, place.name[:64]) for place in places}
    for folder in {place.parent for place in places}:
        for path in folder.glob(".*.partial"):
            if (match := _DRAFT.fullmatch(path.name)) and (folder, match[1]) in drafted:
                path.unlink(missing_ok=True)
