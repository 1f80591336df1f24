"""From line scores to pruned text. No JAX."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jax_pruner.encoding.tokenizer import Tokenizer
from jax_pruner.errors import PrunerError
from jax_pruner.lines import count_lines, lines_at, split_lines
from jax_pruner.pruning import guards
from jax_pruner.trajectories.model import Trajectory

_MARKER = re.compile(r"^\(filtered \d+ lines(?:: \d+-\d+)?\)\r?$", re.MULTILINE)


class PrunedOutput(NamedTuple):
    text: str
    kept: Bool[np.ndarray, "N"]
    tokens_before: int
    tokens_after: int


@dataclass(frozen=True)
class Policy:
    threshold: float = 0.5
    # Shorter outputs hold about a twentieth of tool tokens, and are not worth a prefill.
    min_chars: int = 500
    min_lines: int = 8

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= 1:
            raise PrunerError(f"the threshold must be from 0 to 1, not {self.threshold}")

    def candidates(self, trajectory: Trajectory) -> list[int]:
        """The outputs that need scores; all others stay whole."""
        if self.threshold == 0 or is_pruned(trajectory):
            return []
        repeated = guards.repeated_outputs(trajectory.messages)
        return [
            index
            for index, output in trajectory.outputs.items()
            if len(output.text) >= self.min_chars
            and count_lines(output.text) >= self.min_lines
            and index not in repeated
            and not guards.holds_diff(output.text)
        ]

    def apply(
        self, text: str, scores: Float[np.ndarray, "N"], tokenizer: Tokenizer
    ) -> PrunedOutput:
        """Replaces each run of low-scoring lines by a marker, wherever that is shorter."""
        lines, starts = split_lines(text), tokenizer.encode(text).starts
        line_tokens = np.bincount(lines_at(text, starts), minlength=len(lines))
        kept = ~(scores < self.threshold) | guards.error_lines(lines)  # NaN is kept.
        parts, done = [], 0
        gaps = np.flatnonzero(np.diff(kept, prepend=True, append=True)).reshape(-1, 2)
        for start, stop in gaps.tolist():
            marker = _marker(start, stop, lines)
            is_lone = stop - start == 1 and start > 0 and stop < len(lines)
            if (
                is_lone
                or len(marker) > sum(map(len, lines[start:stop]))
                or len(tokenizer.encode(marker).ids) >= line_tokens[start:stop].sum()
            ):
                kept[start:stop] = True
            else:
                parts += [*lines[done:start], marker]
                done = stop
        pruned = "".join(parts + lines[done:])
        if parts and (tokens := tokenizer.count([pruned])) < len(starts):
            return PrunedOutput(pruned, kept, len(starts), tokens)
        return whole(text, len(starts))


def whole(text: str, tokens: int) -> PrunedOutput:
    return PrunedOutput(text, np.ones(count_lines(text), bool), tokens, tokens)


def is_pruned(trajectory: Trajectory) -> bool:
    """Pruning again would judge lines out of their context, and miscount the gaps."""
    texts = (output.text for output in trajectory.outputs.values())
    return any("(filtered " in text and _MARKER.search(text) for text in texts)


def _marker(start: int, stop: int, lines: list[str]) -> str:
    """The paper's marker, ended as the last line that it replaces is."""
    numbers = f": {start + 1}-{stop}" if stop == len(lines) else ""
    end = next(end for end in ("\r\n", "\n", "") if lines[stop - 1].endswith(end))
    return f"(filtered {stop - start} lines{numbers}){end}"
