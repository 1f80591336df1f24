"""Prunes scored rows into their files, and feeds the sidecar and the views as it goes."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jax_pruner.errors import PrunerError
from jax_pruner.jobs.sidecar import Sidecar
from jax_pruner.jobs.terminal import FileProgress
from jax_pruner.policy.editor import Editor
from jax_pruner.policy.results import PrunedTrajectory, Statistics
from jax_pruner.policy.scores import TrajectoryScores
from jax_pruner.trajectories import paths
from jax_pruner.trajectories.files import Row, open_writer
from jax_pruner.trajectories.rewriting import Texts


class ScoredRow(NamedTuple):
    path: str
    row: Row | PrunerError  # An error here ended the file.
    scores: TrajectoryScores | PrunerError | None = None  # None if the row holds no trajectory.


@dataclass(frozen=True)
class Writer:
    targets: Mapping[str, str]  # Where each input's result goes.
    editor: Editor
    exact: bool  # Whether tokens after pruning are counted, or only estimated.
    sidecar: Sidecar | None
    views: Sequence[Callable[[Row, PrunedTrajectory], None]]
    progress: FileProgress

    def write(self, rows: Iterable[ScoredRow]) -> Statistics:
        """Among several files, one that cannot be read is named and left out."""
        total = Statistics()
        for path, group in itertools.groupby(rows, lambda scored: scored.path):
            try:
                total += (counts := self._write_file(self.targets[path], group))
            except _UnreadableFile as unreadable:
                if len(self.targets) == 1:
                    raise unreadable.args[0] from None
                self._skip(self.targets[path], unreadable.args[0])
                total.skipped_files += 1
                continue
            if not counts.outputs:
                self.progress.warn(f"note: {paths.name_of(path)} holds no tool output")
        if total.skipped_files == len(self.targets):
            raise PrunerError("none of the files could be pruned")
        return total

    def _write_file(self, target: str, rows: Iterable[ScoredRow]) -> Statistics:
        counts, write = Statistics(), None
        with contextlib.ExitStack() as stack:
            for path, row, scores in rows:
                if isinstance(row, PrunerError):
                    raise _UnreadableFile(row)
                write = write or stack.enter_context(open_writer(target, row.record))
                write(row.record, changes := self._prune(row, scores, counts))
                if self.sidecar and row.trajectory:
                    self.sidecar.add(target, row, changes)
                self.progress.reach(path, row)
        return counts

    def _prune(
        self, row: Row, scores: TrajectoryScores | PrunerError | None, counts: Statistics
    ) -> Texts:
        """Gives the row's changes, and adds to `counts`. A broken row has no changes."""
        result: PrunedTrajectory | PrunerError | None = None
        if isinstance(scores, PrunerError):
            result = scores
        elif row.trajectory and scores:
            try:
                result = self.editor.edit(row.trajectory, scores, self.exact)
            except PrunerError as error:  # The budget's chat template refuses it.
                result = error
        faults = [f"{row.place}: {result}"] if isinstance(result, PrunerError) else []
        for cause in (*row.errors, *faults):
            self.progress.warn(f"not pruned: {cause}")
            counts.broken_rows += 1
        if not isinstance(result, PrunedTrajectory):
            return {}
        counts += result.statistics
        for problem in result.problems():
            self.progress.warn(f"warning: {row.place}: the trajectory {problem}")
        for view in self.views:
            view(row, result)
        return result.changes(row.record.document)

    def _skip(self, target: str, fault: PrunerError) -> None:
        if paths.is_stream(target) or not paths.size_of(target):
            self.progress.warn(f"skipped: {fault}")
            return
        self.progress.warn(f"skipped: {fault}; {target} is an earlier run's")
        if self.sidecar:
            self.sidecar.carry_over(target)


class _UnreadableFile(Exception):
    """Tells a fault of one input apart from a fault of the job."""
