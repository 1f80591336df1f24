"""The rows of the SWE-Pruner Pro corpus: one tool output each, after its chat history."""

from dataclasses import replace
from typing import Any

import numpy as np

from jax_pruner.errors import PrunerError
from jax_pruner.lines import lines_at
from jax_pruner.trajectories.formats import chat
from jax_pruner.trajectories.model import Message, Trajectory


def recognises(document: Any) -> bool:
    return isinstance(document, dict) and "tool_response" in document and "history" in document


def read(document: Any) -> Trajectory:
    text = document["tool_response"]
    if not isinstance(text, str) or not isinstance(document["history"], list):
        raise PrunerError("'tool_response' must be text, and 'history' a list of messages")
    history = chat.read_messages(document["history"], ("history",))
    messages = [replace(message, path=None, kept_lines=None) for message in history]
    call = chat.read_call(document.get("tool_call") or {})
    if not messages or call not in messages[-1].calls:  # The corpus leaves that turn out.
        messages.append(Message("assistant", "", (call,)))
    labels = _renumber(text, chat.read_labels(document, "kept_frags"))
    messages.append(Message("tool", text, call=call, path=("tool_response",), kept_lines=labels))
    task_id = document.get("instance_id")
    return Trajectory(tuple(messages), None if task_id is None else str(task_id))


def _renumber(text: str, fragments: tuple[int, ...] | None) -> tuple[int, ...] | None:
    """The corpus counts `str.splitlines` fragments; a line is kept if any of its fragments is."""
    if fragments is None:
        return None
    starts = np.cumsum([0, *map(len, text.splitlines(keepends=True))])[:-1]
    if wrong := [number for number in fragments if not 1 <= number <= len(starts)]:
        raise PrunerError(f"'kept_frags' names line {wrong[0]} of an output of {len(starts)}")
    kept = lines_at(text, starts[np.array(fragments, int) - 1])
    return tuple((np.unique(kept) + 1).tolist())
