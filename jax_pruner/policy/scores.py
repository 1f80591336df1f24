"""All that is known about a trajectory's lines, from which any policy can be run."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from jax_pruner.encoding.tokenizer import Tokenizer
from jax_pruner.lines import count_lines, line_starts, original
from jax_pruner.policy import guards
from jax_pruner.policy.guards import structure, usage
from jax_pruner.trajectories.model import Message

_STEPS = 10_000  # Scores are rounded down to four decimals, so saving them loses nothing.


class OutputScores(NamedTuple):
    # The first row is as they were asked for, and the second with the past only. NaN until filled.
    modes: Float[np.ndarray, "2 N"]
    tokens: Int[np.ndarray, "N"]
    guarded: Int[np.ndarray, "N"]  # Each line's `Reason` to stay whatever its score, or 0.
    used: Int[np.ndarray, "N"]  # The same, for reasons that lie in later turns.
    needs: Int[np.ndarray, "E 2"]  # Pairs of a line and another that it needs.

    @property
    def scores(self) -> Float[np.ndarray, "N"]:
        return self.modes[0]

    def fill(self, scores: Float[np.ndarray, "#2 N"]) -> None:
        self.modes[:] = np.floor(np.round(np.asarray(scores, float) * _STEPS, 6)) / _STEPS

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.modes).all())

    @property
    def values(self) -> Float[np.ndarray, "N"]:
        """The scores: infinite for lines that must stay, and raised for those that others need."""
        must_stay = (self.guarded > 0) | (self.used > 0) | (not self.is_finite)
        return structure.spread(np.where(must_stay, np.inf, self.scores), self.needs)

    def to_json(self) -> dict[str, Any]:
        scores, past = self.modes.tolist() if self.is_finite else (None, None)
        saved = {"scores": scores} | ({} if past == scores else {"past_scores": past})
        for name, reasons in (("reasons", self.guarded), ("used", self.used)):
            saved[name] = [np.flatnonzero(reasons).tolist(), reasons[reasons > 0].tolist()]
        return saved | {"tokens": self.tokens.tolist(), "needs": self.needs.T.tolist()}

    @classmethod
    def from_json(cls, saved: dict[str, Any], lines: int) -> Self:
        tokens, needs = np.array(saved["tokens"], int), np.array(saved["needs"], int).T
        if tokens.shape != (lines,) or needs.shape[1:] != (2,) or (abs(needs) >= lines).any():
            raise ValueError("the numbers of lines differ")
        modes, (guarded, used) = np.empty((2, lines)), np.zeros((2, lines), np.uint8)
        modes[0] = saved["scores"] or np.nan
        modes[1] = saved.get("past_scores") or modes[0]
        for reasons, (places, values) in ((guarded, saved["reasons"]), (used, saved["used"])):
            reasons[places] = values
        return cls(modes, tokens, guarded, used, needs)


@dataclass(frozen=True)
class TrajectoryScores:
    message_tokens: list[int]  # Of each message, with its calls.
    outputs: dict[int, OutputScores]  # Those that are scored, by index among the messages.

    @classmethod
    def measure(
        cls,
        messages: Sequence[Message],
        wanted: Collection[int],
        tokenizer: Tokenizer,
        with_used: bool = True,
    ) -> Self:
        """Everything but the scores."""
        outputs = measure_outputs(messages, wanted, tokenizer)
        for index, used in usage.used_lines(messages, outputs if with_used else ()).items():
            outputs[index].used[:] = used
        tokens = [
            int(outputs[index].tokens.sum())
            if index in outputs
            else tokenizer.count([original(message.text), *map(str, message.calls)])
            for index, message in enumerate(messages)
        ]
        return cls(tokens, outputs)

    def to_json(self) -> dict[str, Any]:
        """Numbers only: none of the trajectory's text."""
        outputs = [{"message": index} | output.to_json() for index, output in self.outputs.items()]
        return {"tokens": self.message_tokens, "outputs": outputs}

    @classmethod
    def from_json(cls, saved: dict[str, Any], messages: Sequence[Message]) -> Self:
        """Raises `ValueError` if the numbers do not fit these messages."""
        if len(saved["tokens"]) != len(messages):
            raise ValueError("the numbers of messages differ")
        outputs = {output["message"]: output for output in saved["outputs"]}
        return cls(
            saved["tokens"],
            {
                i: OutputScores.from_json(o, count_lines(messages[i].text))
                for i, o in outputs.items()
            },
        )


def measure_outputs(
    messages: Sequence[Message], wanted: Collection[int], tokenizer: Tokenizer
) -> dict[int, OutputScores]:
    """The non-empty outputs at these indices, as far as the past tells. No score is filled in."""
    outputs = {}
    guarded = guards.guarded_lines(messages, {index for index in wanted if messages[index].text})
    for index, reasons in sorted(guarded.items()):
        text, blank = messages[index].text, np.full((2, len(reasons)), np.nan)
        tokens, needs = line_tokens(text, tokenizer), structure.needed_lines(text)
        outputs[index] = OutputScores(blank, tokens, reasons, np.zeros_like(reasons), needs)
    return outputs


def line_tokens(text: str, tokenizer: Tokenizer) -> Int[np.ndarray, "N"]:
    starts = tokenizer.encode(original(text)).starts
    return np.diff(np.searchsorted(starts, line_starts(text)), append=len(starts))
