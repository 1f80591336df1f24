"""Joins a `Scorer` to a `Policy`. The JAX and PyTorch pruners both build on this. No JAX."""

import itertools
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from jax_pruner.encoding.encoder import Encoder
from jax_pruner.errors import PrunerError
from jax_pruner.hub import ModelFiles
from jax_pruner.policy.editor import Editor
from jax_pruner.policy.newest import NewestOutput
from jax_pruner.policy.policy import Policy, unfolded
from jax_pruner.policy.results import PrunedOutput, PrunedTrajectory, Statistics
from jax_pruner.policy.scores import TrajectoryScores, measure_outputs
from jax_pruner.scoring.scorer import LineScores, Request, Scorer, ScoresByMode
from jax_pruner.streams import in_blocks, prepared_ahead
from jax_pruner.trajectories import Trajectory, read_trajectory
from jax_pruner.trajectories.rewriting import rewrite_document

# Of input, for each row of a batch. A block's trajectories share about 45 batches.
BLOCK_CHARS = 2**19
_CHARS_OF_ANY_ROW = 256  # So that a run of broken rows cannot make one endless block.

type Choose = Callable[[Trajectory], Collection[int]]  # Gives the outputs that are to be scored.


@dataclass
class Pending:
    """A trajectory on its way through scoring."""

    trajectory: Trajectory
    scores: TrajectoryScores
    requests: Iterator[Request]  # One in all; or under a pruned history, one for each output.
    on_scored: Callable[[int], None] = lambda index: None
    error: PrunerError | None = None


@dataclass
class BasePruner:
    scorer: Scorer
    files: ModelFiles  # The backbone's, as is the encoder that counts tokens.
    encoder: Encoder
    policy: Policy = field(default_factory=Policy)
    statistics: Statistics = field(default_factory=Statistics)  # Of all that it has pruned.
    _editor: Editor | None = field(default=None, init=False, repr=False)

    def prune(self, messages: Any) -> Any:
        """A pruned copy of a list of chat messages, or of a trajectory in any other format."""
        ((_, result),) = self._prune_documents([messages])
        if isinstance(result, PrunerError):
            raise result
        for problem in result.problems():
            warnings.warn(f"the trajectory {problem}", stacklevel=2)
        return rewrite_document(messages, result.changes(messages))

    def prune_many(self, trajectories: Iterable[Any]) -> Iterator[Any]:
        """As `prune`, lazily and in order. A broken one is given back as it is, with a warning."""
        for number, (document, result) in enumerate(self._prune_documents(trajectories), 1):
            if isinstance(result, PrunerError):
                self.statistics.broken_rows += 1
                warnings.warn(f"trajectory {number} was not pruned: {result}", stacklevel=2)
                yield document
                continue
            for problem in result.problems():
                warnings.warn(f"trajectory {number} {problem}", stacklevel=2)
            yield rewrite_document(document, result.changes(document))

    def score[Item](
        self,
        items: Iterable[Item],
        trajectory_of: Callable[[Item], Trajectory | None],
        wanted: Choose | None = None,
    ) -> Iterator[tuple[Item, dict[int, LineScores] | PrunerError]]:
        """Scores the `wanted` outputs (by default, those that the policy may shorten).

        A trajectory that cannot be encoded yields its error, and the stream goes on.
        """
        rows = ((item, trajectory_of(item) or Trajectory(())) for item in items)
        for item, pending in self.score_stream(rows, wanted or self.policy.candidates):
            outputs = pending.scores.outputs.items()
            yield item, pending.error or {index: output.scores for index, output in outputs}

    def apply(self, trajectory: Trajectory, scores: Mapping[int, LineScores]) -> PrunedTrajectory:
        """Prunes by scores already made, which costs no prefill."""
        measured = self.editor.measure(trajectory, self.policy.candidates(trajectory))
        for index, output in measured.outputs.items():
            output.fill(scores[index])
        return self._edit(trajectory, measured)

    def prune_newest(
        self,
        newest: NewestOutput,
        score: Callable[[list[int]], ScoresByMode] | None = None,
    ) -> PrunedOutput:
        """Prunes the output that an agent has just got. `score` takes the scorer's place."""
        messages, wanted = newest.trajectory.messages, newest.candidates(self.policy)
        scorer, pieces = self.scorer, {}
        scores = score(wanted) if score else scorer.score([scorer.request(messages, wanted)])[0]
        for index, output in measure_outputs(messages, scores, self.editor.tokenizer).items():
            output.fill(scores[index])
            if not output.is_finite:
                warnings.warn("an output was left whole: its scores were not finite", stacklevel=3)
            pieces[index] = self.editor.edit_output(messages[index].text, output)
        return newest.joined(pieces, self.policy, self.editor.tokenizer)

    def prepare(
        self, trajectories: Iterable[Trajectory], choose: Choose, for_any_policy: bool = False
    ) -> list[Pending]:
        """The host's part of scoring a block, which can overlap the device's work."""
        block = []
        for trajectory in trajectories:
            scores = self.editor.measure(trajectory, choose(trajectory), for_any_policy)
            block.append(pending := Pending(trajectory, scores, iter(())))
            try:
                if self.policy.history == "pruned":
                    self._take_turns(pending)
                else:
                    pending.requests = iter(
                        [
                            self.scorer.request(
                                trajectory.messages, scores.outputs, self.policy.hindsight
                            )
                        ]
                    )
            except PrunerError as error:
                pending.error = error
        return block

    def finish(self, block: list[Pending], for_any_policy: bool = False) -> list[Pending]:
        """Fills in the scores. Each round takes the next request of every trajectory."""
        past_too = for_any_policy and self.policy.hindsight
        for requests in itertools.zip_longest(*map(_requests_of, block)):
            asked = [pair for pair in zip(block, requests, strict=True) if pair[1] is not None]
            results = self.scorer.score([request for _, request in asked], past_too)
            for (pending, _), scores in zip(asked, results, strict=True):
                for index, lines in scores.items():
                    pending.scores.outputs[index].fill(lines)
                    pending.on_scored(index)
        return block

    @property
    def editor(self) -> Editor:
        if self._editor is None or self._editor.policy is not self.policy:
            self._editor = Editor.load(self.policy, self.encoder, self.files)
        return self._editor

    @property
    def block_chars(self) -> int:
        return BLOCK_CHARS * self.scorer.source.rows_per_batch

    def _take_turns(self, pending: Pending) -> None:
        """The paper's online rule: each output is read after the earlier ones were pruned."""
        editor, messages = self.editor, list(pending.trajectory.messages)
        outputs, editable = (
            pending.scores.outputs,
            editor.editable(pending.trajectory, pending.scores),
        )

        def prune_in_history(index: int) -> None:
            if index in editable:
                pruned = editor.edit_output(messages[index].text, editable[index], exact=False)
                messages[index] = replace(messages[index], text=pruned.text)

        pending.requests = self.scorer.requests_in_turn(
            messages, sorted(outputs), self.policy.hindsight
        )
        pending.on_scored = prune_in_history

    def score_stream[Item](
        self, rows: Iterable[tuple[Item, Trajectory]], choose: Choose, for_any_policy: bool = False
    ) -> Iterator[tuple[Item, Pending]]:
        """`for_any_policy` adds what only another policy needs, such as scores in both modes."""

        def prepare(block: list[tuple[Item, Trajectory]]) -> tuple[list[Item], list[Pending]]:
            return [item for item, _ in block], self.prepare(
                (t for _, t in block), choose, for_any_policy
            )

        blocks = in_blocks(rows, lambda row: chars_in(row[1]), self.block_chars)
        for items, block in prepared_ahead(blocks, prepare):
            yield from zip(items, self.finish(block, for_any_policy), strict=True)

    def _prune_documents(
        self, documents: Iterable[Any]
    ) -> Iterator[tuple[Any, PrunedTrajectory | PrunerError]]:
        def parse(document: Any) -> tuple[tuple[Any, PrunerError | None], Trajectory]:
            try:
                return (document, None), unfolded(read_trajectory(document))
            except PrunerError as error:
                return (document, error), Trajectory(())

        for (document, fault), done in self.score_stream(map(parse, documents), self.editor.wanted):
            try:
                result = fault or done.error or self._edit(done.trajectory, done.scores)
            except PrunerError as error:  # The budget's chat template refuses it.
                result = error
            yield document, result

    def _edit(self, trajectory: Trajectory, scores: TrajectoryScores) -> PrunedTrajectory:
        pruned = self.editor.edit(trajectory, scores)
        self.statistics += pruned.statistics
        return pruned


def chars_in(trajectory: Trajectory | None) -> int:
    return _CHARS_OF_ANY_ROW + (sum(len(m.text) for m in trajectory.messages) if trajectory else 0)


def _requests_of(pending: Pending) -> Iterator[Request]:
    try:
        yield from pending.requests
    except PrunerError as error:
        pending.error = error
