"""A conversation, whatever file it came from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool

from jax_pruner.lines import count_lines

Role = Literal["system", "user", "assistant", "tool"]
JsonPath = tuple[str | int, ...]


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Mapping[str, Any]

    def __str__(self) -> str:
        return "\n".join([self.name, *(f"{key}: {value}" for key, value in self.arguments.items())])


@dataclass(frozen=True)
class Message:
    role: Role
    text: str
    calls: tuple[Call, ...] = ()
    # The rest are for tool outputs.
    call: Call | None = None  # The call that it answers.
    path: JsonPath | None = None  # Where its text lies in the document; None if only context.
    kept_lines: tuple[int, ...] | None = None  # Its labels, from 1; None if unlabelled.

    @property
    def labels(self) -> Bool[np.ndarray, "N"]:
        return np.isin(np.arange(1, count_lines(self.text) + 1), self.kept_lines or ())


@dataclass(frozen=True)
class Trajectory:
    messages: tuple[Message, ...]
    task_id: str | None = None  # Runs of one task share it.

    @property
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
