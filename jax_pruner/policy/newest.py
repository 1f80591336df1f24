"""The output that an agent has just got, with the chat before it as context only."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from jax_pruner.encoding.tokenizer import Tokenizer
from jax_pruner.errors import PrunerError
from jax_pruner.lines import count_lines, line_starts, lines_at, original_lines, split_lines
from jax_pruner.policy import guards, markers
from jax_pruner.policy.policy import Policy, unfolded
from jax_pruner.policy.reasons import Reason
from jax_pruner.policy.results import PrunedOutput
from jax_pruner.trajectories import Call, Message, Trajectory, limits
from jax_pruner.trajectories.formats import chat, fields, inline
from jax_pruner.trajectories.formats.transcript import Transcript
from jax_pruner.trajectories.model import Span
from jax_pruner.trajectories.rewriting import rewrite_value

_RECENT_OUTPUTS = 4 * guards.REPEAT_TURNS  # Of one call. A turn may hold a few.


@dataclass(frozen=True)
class NewestOutput:
    text: str  # As the scaffold gave it, wrapper included.
    trajectory: Trajectory  # Its only outputs are the pieces of the tool's own text.

    @classmethod
    def read(cls, text: str, history: Sequence[Any], call: Any = None) -> Self:
        """`history` is chat messages. It may end with the turn that makes `call`, or before it."""
        if limits.is_too_deep([history, call]):
            raise PrunerError(limits.TOO_DEEP)
        transcript = Transcript()
        chat.add_messages(transcript, list(history), ())
        called = fields.read_call(call) if call else None
        if called:
            _add_call(transcript.messages, called)
        first = len(transcript.messages)
        transcript.answer({(): text})
        messages = transcript.finish().messages
        context = (replace(message, path=None) for message in messages[:first])
        pieces = (replace(piece, call=called or piece.call) for piece in messages[first:])
        return cls(text, unfolded(Trajectory((*context, *pieces))))

    def candidates(self, policy: Policy) -> list[int]:
        """As `Policy.candidates`, but an earlier copy counts as one even if it was pruned since."""
        messages = list(self.trajectory.messages)
        if not (wanted := policy.candidates(self.trajectory)):
            return []
        call = messages[wanted[0]].call
        earlier = [
            index
            for index, message in enumerate(messages)
            if message.role == "tool" and message.path is None and message.call == call
        ]
        for text in [messages[index].text for index in wanted]:
            lines = original_lines(text)
            for index in earlier[-_RECENT_OUTPUTS:]:
                if _is_cut_from(messages[index].text, lines, policy.marker):
                    messages[index] = replace(messages[index], text=text)
        return policy.candidates(Trajectory(tuple(messages)))

    def start_of(self, index: int) -> int | None:
        """Where a piece starts in `text`; None if it lies there escaped, as a JSON string."""
        step, *_ = self.trajectory.outputs[index].path or [Span(0, 0)]
        return step.start if isinstance(step, Span) else None

    def joined(
        self, pieces: Mapping[int, PrunedOutput], policy: Policy, tokenizer: Tokenizer
    ) -> PrunedOutput:
        """The whole text with these pieces pruned. A line that has lost a part is not `kept`."""
        texts = {index: piece.text for index, piece in pieces.items() if not piece.kept.all()}
        text = rewrite_value(self.text, self.trajectory.changes(texts))
        outputs, reasons = (
            self.trajectory.outputs,
            np.full(count_lines(self.text), Reason.WRAPPER, np.uint8),
        )
        guarded = policy.guarded_outputs(self.trajectory, outputs.keys() - pieces.keys())
        for index, output in outputs.items():
            if (start := self.start_of(index)) is not None and output.text:
                lines = lines_at(self.text, start + line_starts(output.text))
                why = guarded.get(index, Reason.EXEMPT)
                np.minimum.at(
                    reasons, lines, pieces[index].reasons if index in pieces else np.uint8(why)
                )
        before = tokenizer.count([self.text])
        after = tokenizer.count([text]) if texts else before
        return PrunedOutput(text, reasons > 0, before, after, reasons)


def _add_call(messages: list[Message], call: Call) -> None:
    """Makes the last turn one that calls `call`, unless it does and has no answer yet."""
    end = len(messages)
    while end and messages[end - 1].role == "tool":
        end -= 1
    if end and (turn := messages[end - 1]).role == "assistant":
        answered = [output.call for output in messages[end:] if output.part == 0]
        made = turn.calls or inline.split_calls(turn.text)[1]
        if made.count(call) > answered.count(call):
            return
        if not made and not answered:
            messages[-1] = replace(turn, calls=(call,))
            return
    messages.append(Message("assistant", "", (call,)))


def _is_cut_from(pruned: str, lines: list[str], marker: str) -> bool:
    """Whether pruning `lines` can give `pruned`.

    The paper's clients may add a note after it, and take the range out of its last marker.
    """
    if not markers.is_in(pruned, marker):
        return False
    if not all(line.endswith("\n") for line in lines[:-1]):
        return True  # Part of a long line was cut. Whole is the safe side.
    at = 0

    def forms(stop: int) -> tuple[str, str]:
        return markers.write(marker, at, stop, lines).rstrip(), markers.PAPER.format(n=stop - at)

    for line in map(str.rstrip, split_lines(pruned)):
        if at == len(lines):
            break
        stops = [at + 1] if line == lines[at].rstrip() else []
        if markers.is_in(line, marker):
            if "{n}" not in marker and "{last}" not in marker:
                return True  # It does not tell where the gap ends, and whole is the safe side.
            ends = (end for n in map(int, re.findall(r"\d{1,9}", line)) for end in (at + n, n))
            stops = [end for end in ends if at < end <= len(lines) and line in forms(end)]
        if not stops:
            return False
        at = stops[0]
    return at == len(lines)
