"""The original text of whatever was shortened, from which a pruned file is restored. No JAX."""

import contextlib
import itertools
import json
from collections.abc import Callable, Iterator, Mapping

from jax_pruner.errors import PrunerError
from jax_pruner.pruning import keyed
from jax_pruner.pruning.editor import Pruned
from jax_pruner.trajectories.files import Row, open_writer, read_rows
from jax_pruner.trajectories.rewriting import Spelled, by_string, rewrite_value

_KIND = keyed.Kind("jax-pruner sidecar", 1)


@contextlib.contextmanager
def save_sidecar(path: str) -> Iterator[Callable[[Row, Pruned | None], None]]:
    """Unchanged rows get an entry too, so that one which was edited since is noticed."""
    with keyed.write_entries(path, _KIND, {}) as write:

        def add(row: Row, pruned: Pruned | None) -> None:
            if row.trajectory is not None:
                changes = pruned.changes if pruned else {}
                key = keyed.document_digest(rewrite_value(row.record.document, changes))
                write(key, {"originals": list(row.record.literals(by_string(changes)).items())})

        yield add


def restore(targets: Mapping[str, str], sidecar: str) -> int:
    """Writes the original of each pruned file to its target. Returns how many texts came back."""
    entries, restored = keyed.Entries(sidecar, _KIND), 0
    for source, target in targets.items():
        rows = read_rows(source)
        first = next(rows)
        with open_writer(target, first.record) as write:
            for record, trajectory, _, place, _ in itertools.chain([first], rows):
                if trajectory is None:
                    write(record, {})
                    continue
                if (entry := entries.find(keyed.document_digest(record.document))) is None:
                    raise PrunerError(
                        f"{place}: not in {sidecar}: it was changed, or pruned by another run"
                    )
                with entries.checked():
                    originals = {tuple(path): Spelled(text) for path, text in entry["originals"]}
                    if not all(isinstance(json.loads(text), str) for text in originals.values()):
                        raise ValueError("an original is not a string")
                    write(record, originals)
                restored += len(originals)
    return restored
