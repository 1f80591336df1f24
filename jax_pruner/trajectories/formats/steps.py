"""The rows of the SWE-Pruner Pro corpus: one tool output each, after its chat history."""

from dataclasses import replace
from typing import Any

import numpy as np

from jax_pruner.errors import PrunerError
from jax_pruner.lines import lines_at
from jax_pruner.trajectories.formats import chat, fields
from jax_pruner.trajectories.formats.transcript import Transcript
from jax_pruner.trajectories.model import Message, Trajectory


def read(document: Any) -> Trajectory | None:
    if not {"tool_response", "history"} <= fields.as_dict(document).keys():
        return None
    text, history = document["tool_response"], fields.parsed(document["history"])
    if not isinstance(text, str) or not isinstance(history, list):
        raise PrunerError("'tool_response' must be text, and 'history' a list of messages")
    transcript = Transcript()
    chat.add_messages(transcript, history, ("history",))
    messages = [replace(message, path=None, kept_lines=None) for message in transcript.messages]
    call = fields.read_call(fields.parsed(document.get("tool_call")) or {})
    if not messages or call not in messages[-1].calls:  # The corpus leaves that turn out.
        messages.append(Message("assistant", "", (call,)))
    step = Transcript()
    step.say("assistant", "", [(None, call)])
    labels = _renumber(text, fields.read_labels(document, "kept_frags"))
    step.answer({("tool_response",): text}, labels=labels)
    return replace(step.finish(document), messages=(*messages, *step.messages[1:]))


def _renumber(text: str, fragments: tuple[int, ...] | None) -> tuple[int, ...] | None:
    """The corpus counts `str.splitlines` fragments; a line is kept if any of its fragments is."""
    if fragments is None:
        return None
    starts = np.cumsum([0, *map(len, text.splitlines(keepends=True))])[:-1]
    if wrong := [number for number in fragments if not 1 <= number <= len(starts)]:
        raise PrunerError(f"'kept_frags' names line {wrong[0]} of an output of {len(starts)}")
    kept = lines_at(text, starts[np.array(fragments, int) - 1])
    return tuple((np.unique(kept) + 1).tolist())
