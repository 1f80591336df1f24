"""A conversation, whatever file it came from."""

import enum
import functools
import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Bool

from jax_pruner.lines import count_lines, original

Role = Literal["system", "user", "assistant", "tool"]


class Span(NamedTuple):
    """A step of a path that takes part of a string."""

    start: int
    stop: int


class Embedded(enum.Enum):
    """A step of a path that parses a string."""

    JSON = enum.auto()


JsonPath = tuple[str | int | Span | Embedded, ...]


class Sent(NamedTuple):
    """What the model was really sent, where a message shows less: a wrapper, a call in prose."""

    role: Role
    text: str
    inner: JsonPath | None = None  # Where a tool output lies in that text.


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Mapping[str, Any]
    id: str = field(default="", compare=False)

    def __str__(self) -> str:
        return "\n".join([self.name, *(f"{key}: {value}" for key, value in self.arguments.items())])


@dataclass(frozen=True)
class Message:
    role: Role
    text: str
    calls: tuple[Call, ...] = ()
    # The next five are for tool outputs.
    call: Call | None = None  # The call that it answers.
    path: JsonPath | None = None  # Where its text lies in the document; None if only context.
    kept_lines: tuple[int, ...] | None = None  # Its labels, from 1; None if unlabelled.
    copies: tuple[JsonPath, ...] = ()  # Other places that must be given the same text.
    part: int = 0  # An output in several pieces, such as a head and a tail, has a message for each.
    sent: Sent | None = None
    reasoning: str = ""  # An assistant's hidden reasoning, which its `text` starts with.

    @property
    def labels(self) -> Bool[np.ndarray, "N"]:
        return np.isin(np.arange(1, count_lines(self.text) + 1), self.kept_lines or ())


@dataclass(frozen=True)
class Trajectory:
    messages: tuple[Message, ...]
    task_id: str | None = None  # Runs of one task share it.
    tools: Any = None  # The tools' schemas, as the document gives them.

    @functools.cached_property
    def outputs(self) -> dict[int, Message]:
        """The tool outputs that may be rewritten, by their index in `messages`."""
        return {i: message for i, message in enumerate(self.messages) if message.path is not None}

    @property
    def labelled(self) -> dict[int, Message]:
        return {
            index: output
            for index, output in self.outputs.items()
            if output.kept_lines is not None and output.text
        }

    def changes(self, texts: Mapping[int, str]) -> dict[JsonPath, str]:
        """What to rewrite in the document, so that the outputs at these indices have new texts."""
        return {
            path: text
            for index, text in texts.items()
            for path in (self.messages[index].path, *self.messages[index].copies)
            if path is not None
        }

    @functools.cached_property
    def digest(self) -> str:
        """Of everything that a score can depend on. Score files store it."""
        return running_digests(self.messages)[-1]


def running_digests(messages: Iterable[Message]) -> list[str]:
    """The digests of a chat's first 0, 1, 2... messages."""
    digest = hashlib.sha256()
    digests = [digest.hexdigest()[:32]]
    for message in messages:
        calls = "\0".join(map(str, [*message.calls, message.call]))
        digest.update(f"\0{message.role}\0{calls}\0".encode(errors="surrogatepass"))
        digest.update(original(message.text).encode(errors="surrogatepass"))
        digests.append(digest.hexdigest()[:32])
    return digests
