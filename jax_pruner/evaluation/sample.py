"""Labelled outputs, measured once for all the methods that are compared on them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int

from jax_pruner.encoding.tokenizer import Tokenizer
from jax_pruner.evaluation.edits import edit_targets
from jax_pruner.policy.reasons import Reason
from jax_pruner.policy.scores import OutputScores, TrajectoryScores
from jax_pruner.scoring.scorer import LineScores
from jax_pruner.trajectories import Trajectory


class Output(NamedTuple):
    run: int  # Its trajectory's place in the sample.
    message: int
    text: str
    measured: OutputScores  # Its tokens and guards, without scores.
    labels: Bool[np.ndarray, "N"]
    errors: Bool[np.ndarray, "N"]
    used: Bool[np.ndarray, "N"]  # Whether a later turn quotes or edits the line.
    edits: list[list[int]]  # For each later edit of what it shows, the lines that are replaced.

    @property
    def tokens(self) -> Int[np.ndarray, "N"]:
        return self.measured.tokens


class Outcome(NamedTuple):
    """What a method made of one output."""

    kept: Bool[np.ndarray, "N"]
    tokens: int


@dataclass(frozen=True)
class Method:
    """A row of the table. Its sequences follow `Sample.outputs`."""

    name: str
    outcomes: Sequence[Outcome]
    scores: Sequence[LineScores | None] | None = None
    keep_last: int = 0  # An output is shortened only once so many newer ones exist.
    curve: Sequence[tuple[float, float]] = ()  # Tokens removed and recall, at other settings.


@dataclass(frozen=True)
class Sample:
    trajectories: Sequence[Trajectory]
    message_tokens: list[list[int]]
    outputs: list[Output]
    tokenizer: Tokenizer

    @classmethod
    def measure(cls, trajectories: Sequence[Trajectory], tokenizer: Tokenizer) -> Self:
        message_tokens, outputs = [], []
        for run, trajectory in enumerate(trajectories):
            labelled = trajectory.labelled
            measured = TrajectoryScores.measure(trajectory.messages, labelled, tokenizer)
            message_tokens.append(measured.message_tokens)
            targets = edit_targets(trajectory.messages)
            for index, lines in measured.outputs.items():
                text, labels = labelled[index].text, labelled[index].labels
                errors, used = lines.guarded == Reason.ERROR, lines.used == Reason.USED
                edits = [replaced for output, replaced in targets if output == index]
                outputs.append(Output(run, index, text, lines, labels, errors, used, edits))
        return cls(trajectories, message_tokens, outputs, tokenizer)

    @property
    def tokens(self) -> int:
        return sum(self.message_tokens[output.run][output.message] for output in self.outputs)

    def point(self, outcomes: Iterable[Outcome]) -> tuple[float, float]:
        """The share of tokens removed, and the recall of labelled lines."""
        left = hits = labelled = 0
        for output, (kept, tokens) in zip(self.outputs, outcomes, strict=True):
            left += tokens
            hits += int(np.count_nonzero(kept & output.labels))
            labelled += int(np.count_nonzero(output.labels))
        return 1 - left / self.tokens, hits / labelled if labelled else 1.0
