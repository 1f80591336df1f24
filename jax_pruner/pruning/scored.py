"""All that a trajectory's prefill and tokenising gave, from which any policy can be run. No JAX."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from jax_pruner.encoding.tokenizer import Tokenizer
from jax_pruner.lines import count_lines
from jax_pruner.pruning.policy import ScoredLines, measure
from jax_pruner.trajectories.model import Trajectory

_STEPS = 10_000


@dataclass(frozen=True)
class Scored:
    tokens: list[int]  # Of each message, with its calls.
    lines: dict[int, ScoredLines]  # Of each scored output, by its index among the messages.

    @classmethod
    def measure(cls, trajectory: Trajectory, wanted: Collection[int], tokenizer: Tokenizer) -> Self:
        """Everything but the scores, which `fill` adds."""
        lines = {index: measure(trajectory.messages[index].text, tokenizer) for index in wanted}
        tokens = [
            int(lines[index].tokens.sum())
            if index in lines
            else tokenizer.count([message.text, *map(str, message.calls)])
            for index, message in enumerate(trajectory.messages)
        ]
        return cls(tokens, lines)

    def fill(self, index: int, scores: Float[np.ndarray, "N"]) -> None:
        """Rounded down as when saved, which changes nothing for a threshold of four decimals."""
        self.lines[index].scores[:] = np.floor(np.asarray(scores, float) * _STEPS) / _STEPS

    def check(self, trajectory: Trajectory) -> None:
        counts = {index: count_lines(trajectory.outputs[index].text) for index in self.lines}
        if len(self.tokens) != len(trajectory.messages) or any(
            len(self.lines[index].tokens) != count for index, count in counts.items()
        ):
            raise ValueError("the numbers of messages or lines differ")

    def to_json(self) -> dict[str, Any]:
        outputs = [
            {
                "message": index,
                "scores": scores.tolist() if np.isfinite(scores).all() else None,
                "tokens": tokens.tolist(),
                "guarded": np.flatnonzero(guarded).tolist(),
            }
            for index, (scores, tokens, guarded) in self.lines.items()
        ]
        return {"tokens": self.tokens, "outputs": outputs}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        lines = {}
        for output in saved["outputs"]:
            tokens = np.array(output["tokens"], int)
            scores, guarded = np.empty(len(tokens)), np.zeros(len(tokens), bool)
            scores[:], guarded[output["guarded"]] = output["scores"] or np.nan, True
            lines[output["message"]] = ScoredLines(scores, tokens, guarded)
        return cls(saved["tokens"], lines)
