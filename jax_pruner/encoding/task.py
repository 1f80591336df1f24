"""Finds what the agent was asked to do, as known at each point of a trajectory."""

import re
from collections.abc import Callable, Iterator, Sequence

from jax_pruner.trajectories.model import Message

_DOCUMENT_NAME = re.compile(r"(?<![\w-])[\w-]{1,80}\.(?:md|txt|rst)\b", re.IGNORECASE)
_EARLY_OUTPUTS = 8


def parts(messages: Sequence[Message]) -> Iterator[str]:
    """For each message, its part in setting the task: "request", "brief", "later" or "".

    The request is the last user turn before the agent starts. If it names a document that the
    agent then reads, that document is the brief. Later user turns may be new requests, or only a
    scaffold's notices.
    """
    documents: set[str] = set()
    started, asked, outputs = False, False, 0
    for message in messages:
        part = ""
        if message.role == "assistant":
            started = True
        elif message.role == "user" and started and asked:
            part = "later"
        elif message.role == "user":
            part, asked = "request", bool(message.text)
            documents = set(_DOCUMENT_NAME.findall(message.text))
        elif message.role == "tool" and outputs < _EARLY_OUTPUTS:
            outputs += 1
            if message.text and documents & set(_DOCUMENT_NAME.findall(str(message.call))):
                part, documents = "brief", set()
        yield part


def tasks_before(
    messages: Sequence[Message], clip: Callable[[str, int], str], size: int
) -> Iterator[str]:
    """For each message, the task as earlier messages set it, in about `size` of `clip`'s units.

    A brief gets most of the room, and the latest of the later user turns is added in short.
    """
    request = task = latest = ""
    for message, part in zip(messages, parts(messages), strict=True):
        yield f"{task}\n\n{latest}" if latest else task
        if part == "request":
            request, task = message.text, clip(message.text, size)
        elif part == "brief":
            brief = clip(message.text, size - size // 8)
            task = f"{clip(request, size // 8)}\n\n{brief}"
        elif part == "later":
            latest = clip(message.text, size // 4)
