"""The `prune` job: files in, scores from a model or a file, and pruned files and side files out."""

import contextlib
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from jax_pruner.encoding.encoder import Encoder
from jax_pruner.encoding.windows import Window
from jax_pruner.errors import PrunerError
from jax_pruner.jobs.entries import Entry, document_digest
from jax_pruner.jobs.report import save_report
from jax_pruner.jobs.runner import Runner, folder_beside
from jax_pruner.jobs.score_files import FORMAT, ScoreFile, write_scores
from jax_pruner.jobs.sidecar import save_sidecar
from jax_pruner.jobs.terminal import FileProgress, show_lines
from jax_pruner.jobs.writing import ScoredRow, Writer
from jax_pruner.policy.editor import Editor
from jax_pruner.policy.policy import Policy, unfolded
from jax_pruner.policy.results import PrunedTrajectory, Statistics
from jax_pruner.policy.scores import TrajectoryScores
from jax_pruner.scoring.pruner import Pending, chars_in
from jax_pruner.streams import in_blocks
from jax_pruner.trajectories import paths
from jax_pruner.trajectories.files import Row, read_files, read_rows

if TYPE_CHECKING:
    from jax_pruner.scoring.pretrained import Pruner

_SOURCE_PER_TEXT = 8  # A block is also cut when images and metadata make its source this large.

type Item = tuple[str, Row | PrunerError]  # A file's name, with a row or the fault that ended it.


@dataclass
class PruneJob:
    targets: Mapping[str, str]  # Where each input's result goes.
    policy: Policy
    model: Mapping[str, Any]  # The arguments of `Pruner.from_pretrained`.
    scores: str | None = None  # A file to take the scores from, in place of the model.
    save_scores: str | None = None
    sidecar: str | None = None
    report: str | None = None
    show: bool = False
    is_stdout_taken: bool = False  # If so, `show` writes to stderr.
    statistics: Statistics = field(default_factory=Statistics)
    work: dict[str, int] = field(
        default_factory=lambda: {"tokens_prefilled": 0, "padding": 0, "blocks_reused": 0}
    )

    def run(self) -> bool:
        """Returns True on the host that writes the result."""
        written = [*self.targets.values(), self.save_scores, self.sidecar, self.report]
        first = next((path for path in written if path and not paths.is_stream(path)), None)
        runner = Runner(folder_beside(first) if first else None)
        self._progress = FileProgress(self.targets)
        if not self.scores:
            runner.host, runner.hosts = self._join_hosts()
        with self._progress.bar, runner.claimed(first or ""), contextlib.ExitStack() as stack:
            editor, rows = (
                self._from_file(self.scores) if self.scores else self._from_model(runner, stack)
            )
            if runner.host > 0:
                list(rows)  # This scores the host's share, and gives it no rows.
                return False
            self._write(editor, rows, stack)
            stack.close()
            if not self.scores:
                runner.clear()
        self.work["blocks_reused"] = runner.reused
        return True

    def _join_hosts(self) -> tuple[int, int]:
        source, *others = self.targets
        if not others and not paths.is_stream(source):
            next(read_rows(source))  # The wrong file is refused before a model is loaded for it.
        from jax_pruner import hosts

        host, count = hosts.start()
        if count > 1 and any(map(paths.is_stream, self.targets)):
            raise PrunerError("several hosts cannot all read one pipe: name the files")
        return host, count

    def _rows(self) -> Iterator[Item]:
        for path, row in read_files(self.targets):
            if isinstance(row, Row) and row.trajectory:
                row = row._replace(trajectory=unfolded(row.trajectory))
            yield path, row

    def _from_file(self, path: str) -> tuple[Editor, Iterator[ScoredRow]]:
        if self.policy.history == "pruned":
            raise PrunerError("saved scores keep the history that they were made with")
        if (file := ScoreFile(path)).labelled_only:
            raise PrunerError(f"{path} has scores for labelled outputs only, so it cannot prune")
        files = file.backbone(self.model.get("backbone"))
        editor = Editor.load(self.policy, Encoder.load(files, Window()), files)

        def scored(path: str, row: Row | PrunerError) -> ScoredRow:
            if isinstance(row, PrunerError) or row.trajectory is None:
                return ScoredRow(path, row)
            entry = file.find(row.trajectory, f"the trajectory at {row.place}")
            if "outputs" not in entry:
                return ScoredRow(path, row, PrunerError("it had no scores when they were saved"))
            return ScoredRow(path, row, file.trajectory_scores(row.trajectory, entry, editor))

        return editor, itertools.starmap(scored, self._rows())

    def _from_model(
        self, runner: Runner, stack: contextlib.ExitStack
    ) -> tuple[Editor, Iterator[ScoredRow]]:
        from jax_pruner.scoring.pretrained import Pruner

        pruner = Pruner.from_pretrained(**self.model, policy=self.policy)
        source = pruner.scorer.source

        def note_work() -> None:
            self.work |= {"tokens_prefilled": source.tokens_prefilled, "padding": source.padding}
            self._progress.note(f"{source.tokens_prefilled:,} tokens read")

        source.on_batch, rows = note_work, self._score(pruner, runner)
        if self.save_scores and runner.host == 0:
            reads = pruner.manifest.reads.model_dump(mode="json")
            file = write_scores(self.save_scores, pruner.files, labelled_only=False, reads=reads)
            rows = _saving(rows, stack.enter_context(file))
        return pruner.editor, rows

    def _score(self, pruner: "Pruner", runner: Runner) -> Iterator[ScoredRow]:
        """A block is named by its rows and the settings, so that stale work is never reused."""
        scores_all = bool(self.save_scores or self.report)  # Another policy may be run on them.
        choose = self.policy.eligible if scores_all else pruner.editor.wanted
        settings = f"{FORMAT} {pruner.digest} {scores_all}"

        def blocks() -> Iterator[tuple[str, list[Item]]]:
            for number, block in enumerate(in_blocks(self._rows(), _size, pruner.block_chars)):
                digests = [document_digest(row.record.document) for row in _with_trajectory(block)]
                digest = hashlib.sha256(" ".join([settings, *digests]).encode()).hexdigest()
                yield f"{number:06}-{digest[:32]}", block

        def prepare(block: list[Item]) -> list[Pending]:
            rows = _with_trajectory(block)
            return pruner.prepare(
                [row.trajectory for row in rows if row.trajectory], choose, scores_all
            )

        def finish(block: list[Pending]) -> list[Entry | str]:
            return [
                str(p.error) if p.error else p.scores.to_json()
                for p in pruner.finish(block, scores_all)
            ]

        for block, results in runner.run(blocks, prepare, finish, pruner.scorer.source.spans_hosts):
            entries = iter(results)
            for path, row in block:
                if isinstance(row, PrunerError) or row.trajectory is None:
                    yield ScoredRow(path, row)
                elif isinstance(entry := next(entries), str):
                    yield ScoredRow(path, row, PrunerError(entry))
                else:
                    yield ScoredRow(
                        path, row, TrajectoryScores.from_json(entry, row.trajectory.messages)
                    )

    def _write(
        self, editor: Editor, rows: Iterable[ScoredRow], stack: contextlib.ExitStack
    ) -> None:
        sidecar = stack.enter_context(save_sidecar(self.sidecar)) if self.sidecar else None
        views = [stack.enter_context(save_report(self.report, editor))] if self.report else []
        views += [self._show] if self.show else []
        writer = Writer(self.targets, editor, not self.scores, sidecar, views, self._progress)
        self.statistics = writer.write(rows)

    def _show(self, row: Row, pruned: PrunedTrajectory) -> None:
        self._progress.make_room()
        show_lines(row.place, pruned, stderr=self.is_stdout_taken)


def _saving(rows: Iterable[ScoredRow], write: Callable[..., object]) -> Iterator[ScoredRow]:
    for scored in rows:
        if isinstance(scored.row, Row) and (scores := scored.scores) is not None:
            write(
                scored.row.trajectory, {} if isinstance(scores, PrunerError) else scores.to_json()
            )
        yield scored


def _with_trajectory(block: list[Item]) -> list[Row]:
    return [row for _, row in block if isinstance(row, Row) and row.trajectory]


def _size(item: Item) -> int:
    if isinstance(row := item[1], PrunerError):
        return 0
    return max(chars_in(row.trajectory), row.record.size // _SOURCE_PER_TEXT)
