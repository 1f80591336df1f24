"""What lies around a tool output: all that a labeller gets to see."""

import bisect
import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from jax_pruner.encoding.task import tasks_before
from jax_pruner.lines import split_lines
from jax_pruner.trajectories import Message

_TASK_CHARS, _LINE_CHARS = 4000, 400
_EARLIER_TURNS, _NEXT_TURNS = 2, 2


@dataclass(frozen=True)
class Step:
    task: str
    earlier_turns: Sequence[Message]  # The agent's own, as are the next.
    thought: str
    output: Message
    next_turns: Sequence[Message]

    @functools.cached_property
    def shown_lines(self) -> list[str]:
        return [clip(line.rstrip("\r\n"), _LINE_CHARS) for line in split_lines(self.output.text)]


def steps(messages: Sequence[Message], wanted: Collection[int]) -> Iterator[tuple[int, Step]]:
    places = [index for index, message in enumerate(messages) if message.role == "assistant"]
    turns = [messages[index] for index in places]
    for index, task in enumerate(tasks_before(messages, clip, _TASK_CHARS)):
        if index in wanted:
            done = bisect.bisect(places, index)
            before = turns[max(done - 1 - _EARLIER_TURNS, 0) : done]
            thought, after = before[-1].text if before else "", turns[done : done + _NEXT_TURNS]
            yield index, Step(task, before[:-1], thought, messages[index], after)


def clip(text: str, chars: int) -> str:
    return text if len(text) <= chars else f"{text[:chars]} [...]"
