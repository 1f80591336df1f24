"""Prunes a file into another, a block of trajectories at a time."""

from collections.abc import Iterable, Iterator
from typing import TextIO

from jax_pruner.errors import PrunerError
from jax_pruner.pruning.pruner import Pruned, Pruner
from jax_pruner.trajectories.files import Row
from jax_pruner.trajectories.rewriting import rewrite_source


def prune_rows(
    pruner: Pruner, rows: Iterable[Row], output: TextIO
) -> Iterator[tuple[Row, Pruned | None]]:
    """Writes each row, then yields it. A broken one is written unchanged."""
    for row, scores in pruner.score(rows, lambda row: row.trajectory):
        if isinstance(scores, PrunerError):
            row = row._replace(error=f"{row.place}: {scores}")
        elif row.trajectory is not None:
            pruned = pruner.apply(row.trajectory, scores)
            output.write(rewrite_source(row.record, pruned.changes))
            yield row, pruned
            continue
        pruner.statistics.broken_rows += row.error is not None
        output.write(row.record.source)
        yield row, None
