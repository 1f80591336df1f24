"""Counts of what pruning did. Tokens are the backbone's, counted on the real text."""

from dataclasses import asdict, dataclass
from typing import Self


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
