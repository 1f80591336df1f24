"""Labelled outputs, measured once for all the methods that are compared on them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int

from jax_pruner.encoding.tokenizer import Tokenizer
from jax_pruner.policy.scores import TrajectoryScores
from jax_pruner.policy.usage import used_lines
from jax_pruner.scoring.scorer import LineScores
from jax_pruner.trajectories import Trajectory


class Output(NamedTuple):
    run: int  # Its trajectory's place in the sample.
    message: int
    text: str
    tokens: Int[np.ndarray, "N"]
    labels: Bool[np.ndarray, "N"]
    errors: Bool[np.ndarray, "N"]
    used: Bool[np.ndarray, "N"]  # Whether a later turn quotes or edits the line.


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
            used = used_lines(trajectory.messages, labelled)
            message_tokens.append(measured.message_tokens)
            for index, (_, tokens, errors) in measured.outputs.items():
                text, labels = labelled[index].text, labelled[index].labels
                outputs.append(Output(run, index, text, tokens, labels, errors, used[index]))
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
