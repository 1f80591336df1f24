"""Finds what the agent was asked to do, as known at each point of a trajectory."""

import re
from collections.abc import Iterator, Sequence

from jax_pruner.encoding.tokenizer import Tokenizer
from jax_pruner.trajectories.model import Message

_DOCUMENT_NAME = re.compile(r"(?<![\w-])[\w-]{1,80}\.(?:md|txt|rst)\b", re.IGNORECASE)
_EARLY_OUTPUTS = 8


def tasks_before(messages: Sequence[Message], tokenizer: Tokenizer, tokens: int) -> Iterator[str]:
    """For each message, the task in about `tokens` tokens, drawn from earlier messages only.

    The request is the last user turn before the agent starts. If it names a document that the
    agent then reads, that document is the brief and gets most of the room. The latest user turn
    since is added in short, as it may be a new request or only a scaffold's notice.
    """
    request = task = latest = ""
    documents: set[str] = set()
    started, outputs = False, 0
    for message in messages:
        yield f"{task}\n\n{latest}" if latest else task
        if message.role == "assistant":
            started = True
        elif message.role == "user" and started and request:
            latest = tokenizer.clip(message.text, tokens // 4)
        elif message.role == "user":
            request, task = message.text, tokenizer.clip(message.text, tokens)
            documents = set(_DOCUMENT_NAME.findall(request))
        elif message.role == "tool" and outputs < _EARLY_OUTPUTS:
            outputs += 1
            if message.text and documents & set(_DOCUMENT_NAME.findall(str(message.call))):
                brief = tokenizer.clip(message.text, tokens - tokens // 8)
                task, documents = f"{tokenizer.clip(request, tokens // 8)}\n\n{brief}", set()
