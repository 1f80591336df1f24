"""What pruning did: to one output, to a trajectory, and in all. Tokens are the backbone's."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool

from jax_pruner.lines import count_lines
from jax_pruner.policy.policy import Policy
from jax_pruner.policy.scores import TrajectoryScores
from jax_pruner.trajectories.model import Trajectory
from jax_pruner.trajectories.rewriting import Texts, changes_to


class PrunedOutput(NamedTuple):
    text: str
    kept: Bool[np.ndarray, "N"]
    tokens_before: int
    tokens_after: int

    @classmethod
    def whole(cls, text: str, tokens: int) -> Self:
        return cls(text, np.ones(count_lines(text), bool), tokens, tokens)


@dataclass
class Statistics:
    trajectories: int = 0
    already_pruned: int = 0
    broken_rows: int = 0
    skipped_files: int = 0
    over_budget: int = 0
    outputs: int = 0
    outputs_shortened: int = 0
    outputs_with_bad_scores: int = 0
    tool_tokens_before: int = 0
    tool_tokens_after: int = 0
    other_tokens: int = 0  # System, user and assistant text, and tool calls.

    def __iadd__(self, other: Self) -> Self:
        for name, count in vars(other).items():
            setattr(self, name, getattr(self, name) + count)
        return self

    @property
    def tokens_before(self) -> int:
        return self.tool_tokens_before + self.other_tokens

    @property
    def tokens_after(self) -> int:
        return self.tool_tokens_after + self.other_tokens

    def as_dict(self) -> dict[str, int]:
        totals = {"tokens_before": self.tokens_before, "tokens_after": self.tokens_after}
        return asdict(self) | totals


@dataclass(frozen=True)
class PrunedTrajectory:
    trajectory: Trajectory
    scores: TrajectoryScores
    shortened: dict[int, PrunedOutput]  # By index among the messages.
    prompt_tokens: int | None  # As a budget counts them; None without one.
    statistics: Statistics

    @property
    def outputs(self) -> dict[int, PrunedOutput]:
        """Every tool output, shortened or not."""
        tokens = self.scores.message_tokens
        return {
            index: self.shortened.get(index) or PrunedOutput.whole(output.text, tokens[index])
            for index, output in self.trajectory.outputs.items()
        }

    def changes(self, document: Any) -> Texts:
        """What to rewrite in the document that the trajectory was read from."""
        texts = {index: output.text for index, output in self.shortened.items()}
        return changes_to(document, self.trajectory, texts)

    def problems(self, policy: Policy) -> Iterator[str]:
        """What its user should hear, each as the rest of a sentence about the trajectory."""
        if self.statistics.over_budget:
            yield f"still has {self.prompt_tokens:,} tokens, over the budget of {policy.budget:,}"
        if self.statistics.outputs_with_bad_scores:
            yield "has outputs that were left whole, because their scores were not finite"
