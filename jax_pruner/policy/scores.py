"""All that is known about a trajectory's lines, from which any policy can be run."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from jax_pruner.encoding.tokenizer import Tokenizer
from jax_pruner.lines import count_lines, lines_at, split_lines
from jax_pruner.policy import guards
from jax_pruner.trajectories.model import Message

_STEPS = 10_000  # Scores are rounded down to four decimals, so saving them loses nothing.


class OutputScores(NamedTuple):
    scores: Float[np.ndarray, "N"]  # NaN until they are filled in.
    tokens: Int[np.ndarray, "N"]
    guarded: Bool[np.ndarray, "N"]

    def fill(self, scores: Float[np.ndarray, "N"]) -> None:
        self.scores[:] = np.floor(np.round(np.asarray(scores, float) * _STEPS, 6)) / _STEPS

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.scores).all())

    @property
    def values(self) -> Float[np.ndarray, "N"]:
        """The scores, but infinite for lines that must stay."""
        return np.where(self.guarded | (not self.is_finite), np.inf, self.scores)


@dataclass(frozen=True)
class TrajectoryScores:
    message_tokens: list[int]  # Of each message, with its calls.
    outputs: dict[int, OutputScores]  # Those that are scored, by index among the messages.

    @classmethod
    def measure(
        cls, messages: Sequence[Message], wanted: Collection[int], tokenizer: Tokenizer
    ) -> Self:
        """Everything but the scores."""
        outputs = measure_outputs(messages, wanted, tokenizer)
        tokens = [
            int(outputs[index].tokens.sum())
            if index in outputs
            else tokenizer.count([message.text, *map(str, message.calls)])
            for index, message in enumerate(messages)
        ]
        return cls(tokens, outputs)

    def to_json(self) -> dict[str, Any]:
        """Numbers only: none of the trajectory's text."""
        outputs = [
            {
                "message": index,
                "scores": output.scores.tolist() if output.is_finite else None,
                "tokens": output.tokens.tolist(),
                "guarded": np.flatnonzero(output.guarded).tolist(),
            }
            for index, output in self.outputs.items()
        ]
        return {"tokens": self.message_tokens, "outputs": outputs}

    @classmethod
    def from_json(cls, saved: dict[str, Any], messages: Sequence[Message]) -> Self:
        """Raises `ValueError` if the numbers do not fit these messages."""
        outputs = {}
        for output in saved["outputs"]:
            index, tokens = output["message"], np.array(output["tokens"], int)
            if tokens.shape != (count_lines(messages[index].text),):
                raise ValueError("the numbers of lines differ")
            scores, guarded = np.empty(len(tokens)), np.zeros(len(tokens), bool)
            scores[:], guarded[output["guarded"]] = output["scores"] or np.nan, True
            outputs[index] = OutputScores(scores, tokens, guarded)
        if len(saved["tokens"]) != len(messages):
            raise ValueError("the numbers of messages differ")
        return cls(saved["tokens"], outputs)


def measure_outputs(
    messages: Sequence[Message], wanted: Collection[int], tokenizer: Tokenizer
) -> dict[int, OutputScores]:
    """The non-empty outputs at these indices, with their scores yet to be filled in."""
    outputs = {}
    for index in sorted(wanted):
        if lines := split_lines(text := messages[index].text):
            blank, tokens = np.full(len(lines), np.nan), line_tokens(text, tokenizer)
            outputs[index] = OutputScores(blank, tokens, guards.error_lines(lines))
    return outputs


def line_tokens(text: str, tokenizer: Tokenizer) -> Int[np.ndarray, "N"]:
    return np.bincount(lines_at(text, tokenizer.encode(text).starts), minlength=count_lines(text))
