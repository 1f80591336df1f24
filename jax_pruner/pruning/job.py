"""Reads files as one stream of rows, and writes each one's pruned form. No JAX."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from jax_pruner.errors import PrunerError
from jax_pruner.pruning.editor import Pruned
from jax_pruner.pruning.policy import Policy
from jax_pruner.pruning.statistics import Statistics
from jax_pruner.trajectories import paths
from jax_pruner.trajectories.files import Row, open_writer, read_rows


class Item(NamedTuple):
    """A file's row, or else the fault that ended the file."""

    path: str
    row: Row | None
    fault: PrunerError | None = None


Result = tuple[Item, Pruned | PrunerError | None]


def read_items(sources: Iterable[str]) -> Iterator[Item]:
    for path in sources:
        try:
            yield from (Item(path, row) for row in read_rows(path))
        except PrunerError as fault:
            yield Item(path, None, fault)
        except OSError as fault:
            yield Item(path, None, PrunerError(f"{path}: {fault.strerror or fault}"))


@dataclass
class Job:
    targets: Mapping[str, str]  # Where each input's result goes.
    policy: Policy
    warn: Callable[[str], object]
    observers: list[Callable[[Row, Pruned | None], object]] = field(default_factory=list)
    statistics: Statistics = field(default_factory=Statistics)

    def write(self, results: Iterable[Result]) -> None:
        """Among several files, one that cannot be read is named and left out."""
        for path, group in itertools.groupby(results, lambda result: result[0].path):
            try:
                counts = self._write_file(self.targets[path], group)
            except _Unreadable as unreadable:
                (fault,) = unreadable.args
                if len(self.targets) == 1:
                    raise fault from None
                self.warn(f"skipped: {fault}")
                self.statistics.skipped_files += 1
                continue
            self.statistics += counts
            if not counts.outputs:
                self.warn(f"note: {paths.name_of(path)} holds no tool output")
        if self.statistics.skipped_files == len(self.targets):
            raise PrunerError("none of the files could be pruned")

    def _write_file(self, target: str, results: Iterable[Result]) -> Statistics:
        rows, counts = map(_row_of, results), Statistics()
        first = next(rows)
        with open_writer(target, first[0].record) as write:
            for row, pruned in itertools.chain([first], rows):
                write(row.record, pruned.changes if pruned else {})
                counts.broken_rows += len(row.errors)
                for error in row.errors:
                    self.warn(f"not pruned: {error}")
                if pruned:
                    counts += pruned.statistics
                    for problem in pruned.problems(self.policy):
                        self.warn(f"warning: {row.place}: the trajectory {problem}")
                for observe in self.observers:
                    observe(row, pruned)
        return counts


class _Unreadable(Exception):
    """Tells a fault of one input apart from a fault of the job."""


def _row_of(result: Result) -> tuple[Row, Pruned | None]:
    (_, row, fault), pruned = result
    if row is None:
        raise _Unreadable(fault)
    if isinstance(pruned, PrunerError):
        return row._replace(errors=(*row.errors, f"{row.place}: {pruned}")), None
    return row, pruned
