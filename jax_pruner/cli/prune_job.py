"""Joins the parts of a `prune` job: its source of scores, its side files, its progress bar."""

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from jax_pruner.cli.show import printable, show_lines
from jax_pruner.progress import progress_bar
from jax_pruner.pruning.editor import Editor, Pruned
from jax_pruner.pruning.job import Item, Job, Result, read_items
from jax_pruner.pruning.policy import Policy
from jax_pruner.pruning.saved_scores import SavedScores, save_scores
from jax_pruner.pruning.sidecar import save_sidecar
from jax_pruner.pruning.statistics import Statistics
from jax_pruner.report import save_report
from jax_pruner.trajectories import paths
from jax_pruner.trajectories.files import Row, read_rows


@dataclass(frozen=True)
class Request:
    targets: dict[str, str]
    policy: Policy
    head: str | None
    backbone: str | None
    precision: Any
    scores: str | None
    save_scores: str | None
    sidecar: str | None
    report: str | None
    show: bool
    is_stdout_taken: bool  # By a result or by --json, so that the view goes to stderr.


def carry_out(request: Request) -> tuple[Statistics, dict[str, int]] | None:
    """The statistics, and counts of the model's work; None on every host but the first."""
    progress = _Progress(request.targets)
    job = Job(request.targets, request.policy, progress.warn)

    def write(results: Iterator[Result], editor: Editor, scores_file: Any = None) -> None:
        side_files = [
            scores_file,
            request.sidecar and save_sidecar(request.sidecar),
            request.report and save_report(request.report, editor),
        ]
        with contextlib.ExitStack() as stack:
            job.observers += [stack.enter_context(side) for side in side_files if side]
            if request.show:
                job.observers.append(progress.shower(stderr=request.is_stdout_taken))
            job.write(results)

    with progress.bar:
        work = (_from_scores if request.scores else _from_model)(request, write, progress)
    return None if work is None else (job.statistics, work)


def _from_scores(
    request: Request, write: Callable[..., None], progress: "_Progress"
) -> dict[str, int]:
    saved = SavedScores(str(request.scores), request.policy, request.backbone)

    def results() -> Iterator[Result]:
        for item in read_items(request.targets):
            progress.reach(item)
            yield item, saved.prune(item.row) if item.row and item.row.trajectory else None

    write(results(), saved.editor)
    return {"tokens_prefilled": 0, "padding": 0, "blocks_reused": 0}


def _from_model(
    request: Request, write: Callable[..., None], progress: "_Progress"
) -> dict[str, int] | None:
    source, *others = request.targets
    if not others and not paths.is_stream(source):
        next(read_rows(source))  # The wrong file is refused before a model is loaded for it.

    from jax_pruner import Pruner, hosts
    from jax_pruner.pruning.job_scoring import Scoring

    hosts.start()
    pruner = Pruner.from_pretrained(
        request.head, backbone=request.backbone, precision=request.precision, policy=request.policy
    )
    pipeline, editor = pruner.reader.pipeline, pruner.editor
    pipeline.on_batch = lambda: progress.note(f"{pipeline.tokens_prefilled:,} tokens read")
    scores_file = request.save_scores and save_scores(
        request.save_scores, pruner.backbone_files(), pruner.manifest.reads.model_dump(mode="json")
    )
    written = [*request.targets.values(), request.save_scores, request.sidecar, request.report]
    files = [path for path in written if path and not paths.is_stream(path)]
    score_all = bool(request.save_scores or request.report)
    scoring = Scoring(pruner, request.targets, next(iter(files), None), score_all, progress.reach)
    if not scoring.run(lambda results: write(results, editor, scores_file), files):
        return None
    return {
        "tokens_prefilled": pipeline.tokens_prefilled,
        "padding": pipeline.padding_tokens,
        "blocks_reused": scoring.blocks_reused,
    }


class _Progress:
    def __init__(self, sources: Iterable[str]) -> None:
        sizes = {source: paths.size_of(source) for source in sources}
        starts = itertools.accumulate(sizes.values(), initial=0)
        self._starts = dict(zip(sizes, starts, strict=False))
        self.bar = progress_bar("prune", sum(sizes.values()) or None, "B")

    def reach(self, item: Item) -> None:
        if item.row:
            self.bar.update(self._starts[item.path] + item.row.offset - self.bar.n)

    def note(self, text: str) -> None:
        self.bar.set_postfix_str(text, refresh=False)
        self.bar.update(0)

    def warn(self, message: str) -> None:
        if sys.stderr.isatty():
            self.bar.clear()
        print(printable(message), file=sys.stderr)

    def shower(self, stderr: bool) -> Callable[[Row, Pruned | None], None]:
        def show(row: Row, pruned: Pruned | None) -> None:
            if pruned and sys.stderr.isatty():
                self.bar.clear()
            if pruned:
                show_lines(row.place, pruned, stderr)

        return show
