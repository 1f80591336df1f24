"""What pruning did: to one output, to a trajectory, and in all. Tokens are the backbone's."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int

from jax_pruner.lines import count_lines, original
from jax_pruner.policy.policy import Policy
from jax_pruner.policy.reasons import Reason
from jax_pruner.policy.scores import TrajectoryScores
from jax_pruner.trajectories.model import Trajectory
from jax_pruner.trajectories.rewriting import Texts, changes_to


class PrunedOutput(NamedTuple):
    text: str
    kept: Bool[np.ndarray, "N"]
    tokens_before: int
    tokens_after: int
    reasons: Int[np.ndarray, "N"]  # Each kept line's `Reason`; 0 for a dropped one.

    @classmethod
    def whole(cls, text: str, tokens: int, reason: Reason) -> Self:
        reasons = np.full(count_lines(text), reason, np.uint8)
        return cls(original(text), reasons > 0, tokens, tokens, reasons)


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
    policy: Policy
    edited: dict[int, PrunedOutput]  # Those that the policy could shorten, by message index.
    prompt_tokens: int | None  # As a budget counts them; None without one.
    statistics: Statistics

    @property
    def outputs(self) -> dict[int, PrunedOutput]:
        """Every tool output, shortened or not."""
        trajectory, tokens, outputs = self.trajectory, self.scores.message_tokens, dict(self.edited)
        others = trajectory.outputs.keys() - outputs.keys()
        guarded = self.policy.guarded_outputs(trajectory, others)
        for index in others:
            text, reason = trajectory.messages[index].text, guarded.get(index, Reason.EXEMPT)
            outputs[index] = PrunedOutput.whole(text, tokens[index], reason)
        return dict(sorted(outputs.items()))

    @property
    def shortened(self) -> dict[int, PrunedOutput]:
        return {index: output for index, output in self.edited.items() if not output.kept.all()}

    def changes(self, document: Any) -> Texts:
        """What to rewrite in the document that the trajectory was read from."""
        texts = {index: output.text for index, output in self.shortened.items()}
        return changes_to(document, self.trajectory, texts)

    def problems(self) -> Iterator[str]:
        """What its user should hear, each as the rest of a sentence about the trajectory."""
        if self.statistics.over_budget:
            budget = self.policy.budget
            yield f"still has {self.prompt_tokens:,} tokens, over the budget of {budget:,}"
        if self.statistics.outputs_with_bad_scores:
            yield "has outputs that were left whole, because their scores were not finite"
