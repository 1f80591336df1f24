"""The `eval` job: a head's scores and other methods' results, judged on the same labels."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jax_pruner.encoding.tokenizer import Tokenizer
from jax_pruner.errors import PrunerError
from jax_pruner.evaluation import pruned_files
from jax_pruner.evaluation.comparison import Comparison, Figures
from jax_pruner.evaluation.sample import Sample
from jax_pruner.jobs.score_files import ScoreFile, is_score_file, write_scores
from jax_pruner.jobs.terminal import printable
from jax_pruner.policy.policy import Policy
from jax_pruner.progress import progress_bar
from jax_pruner.scoring.scorer import LineScores
from jax_pruner.storage import to_path
from jax_pruner.trajectories import Trajectory, paths
from jax_pruner.trajectories.files import read_labelled

type ByOutput = list[LineScores | None]  # For each labelled output, in order.


@dataclass(frozen=True)
class EvalJob:
    inputs: Sequence[str]
    threshold: float
    model: Mapping[str, Any]  # The arguments of `Pruner.from_pretrained`.
    scores: str | None = None  # A file to take the head's scores from, in place of the model.
    save_scores: str | None = None
    against: Sequence[str] = ()  # Each is FILE or NAME=FILE.
    baselines: bool = True
    plot: str | None = None  # The caller draws it.

    def run(self) -> Figures:
        others = [_named(argument) for argument in self.against]
        trajectories = list(read_labelled(self._checked_inputs([path for _, path in others])))
        scored, pruned = [], dict[str, list[list[str]]]()
        for name, path in others:  # These are read first, so that faults show before the prefill.
            if is_score_file(path):
                file = ScoreFile(path)
                scored.append((printable(name or file.name or path), _read(file, trajectories)))
            else:
                texts = pruned_files.read_texts(path, trajectories)
                pruned.setdefault(printable(name or path), []).append(texts)
        tokenizer, lines, past = self._head_scores(trajectories)

        sample = Sample.measure(trajectories, tokenizer)
        comparison = Comparison(sample, lines, Policy(self.threshold), bool(self.plot), past)
        if self.baselines:
            comparison.add_baselines()
        for name, theirs in scored:
            comparison.add_scores(name, theirs)
        for name, runs in pruned.items():
            comparison.add_pruned(name, [pruned_files.outcomes(sample, texts) for texts in runs])
        return comparison.figures()

    def _checked_inputs(self, others: list[str]) -> list[str]:
        """The labelled files. Nothing that is read may be written."""
        reads = [path for path in (self.scores, *others) if path]
        writes = [path for path in (self.save_scores, self.plot) if path]
        if paths.PIPE in (*reads, *writes):
            raise PrunerError("only the labelled trajectories can be piped")
        return list(paths.pair_with_outputs(self.inputs, os.devnull, reads, writes))

    def _head_scores(
        self, trajectories: Sequence[Trajectory]
    ) -> tuple[Tokenizer, ByOutput, ByOutput]:
        """With hindsight, and with the past only."""
        if self.scores:
            file = ScoreFile(self.scores)
            files = file.backbone(self.model.get("backbone"))
            tokenizer = Tokenizer(files.json("tokenizer.json"))
            return tokenizer, _read(file, trajectories), _read(file, trajectories, past_only=True)
        from jax_pruner import hosts
        from jax_pruner.scoring.pretrained import Pruner

        hosts.start()
        pruner, modes = Pruner.from_pretrained(**self.model), []
        scored = pruner.score_stream(enumerate(trajectories), lambda t: t.labelled, True)
        saving = write_scores(self.save_scores or os.devnull, pruner.files, labelled_only=True)
        with saving as save, progress_bar("eval", len(trajectories), "trajectory") as bar:
            for _, done in scored:
                if done.error:
                    raise done.error
                save(done.trajectory, done.scores.to_json())
                modes += [output.modes for output in done.scores.outputs.values()]
                bar.update()
        return pruner.editor.tokenizer, [both[0] for both in modes], [both[1] for both in modes]


def _named(argument: str) -> tuple[str, str]:
    name, _, path = argument.partition("=")
    return (name, path) if path and not to_path(argument).exists() else ("", argument)


def _read(file: ScoreFile, trajectories: Sequence[Trajectory], past_only: bool = False) -> ByOutput:
    found: ByOutput = []
    for number, trajectory in enumerate(trajectories, 1):
        entry = file.find(trajectory, f"labelled trajectory {trajectory.task_id or number!r}")
        found += map(file.line_scores(trajectory, entry, past_only).get, trajectory.labelled)
    return found
