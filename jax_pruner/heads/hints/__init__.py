"""Hints: numbers that say how each line relates to the chat, which a short window cannot show.

Stored heads depend on their exact values, so new hints go in a new class.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import ClassVar

import numpy as np
from jaxtyping import Float

from jax_pruner.encoding.task import parts
from jax_pruner.lines import count_lines
from jax_pruner.trajectories.model import Message


class Hints:
    """Follows a chat from its start. This base class gives no hints, as in the paper."""

    COUNT: ClassVar[int] = 0
    PAST_COUNT: ClassVar[int] = 0  # Any columns after these come from later turns.

    def __init__(self, chat: Sequence[Message] = ()) -> None:
        """`chat` is the whole chat, if its later turns may be used."""

    def describe(self, output: Message) -> Float[np.ndarray, "N C"]:
        """The hints for the tool output that comes next."""
        return np.empty((count_lines(output.text), 0), np.float32)

    def add(self, message: Message, part: str) -> None:
        """Moves past a message. `part` is its part in setting the task."""

    @classmethod
    def past_only(cls, hints: Float[np.ndarray, "*N C"]) -> Float[np.ndarray, "*N C"]:
        """The same hints, as they are when no later turn is known."""
        return hints * (np.arange(hints.shape[-1]) < cls.PAST_COUNT)

    @classmethod
    def of(
        cls, messages: Sequence[Message], wanted: Collection[int], hindsight: bool = False
    ) -> Iterator[tuple[int, Float[np.ndarray, "N C"]]]:
        """The hints of each wanted output in turn, with its index.

        The caller may replace an output in `messages` with its pruned form before it goes on.
        """
        hints, wanted = cls(tuple(messages) if hindsight else ()), set(wanted)
        for index, part in zip(range(max(wanted, default=-1) + 1), parts(messages), strict=False):
            if index in wanted:
                yield index, hints.describe(messages[index])
            hints.add(messages[index], part)
