"""Collects a format's turns into a `Trajectory`, pairing each result with its call."""

import collections
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from jax_pruner.errors import PrunerError
from jax_pruner.lines import count_lines
from jax_pruner.trajectories.formats import inline, wrappers
from jax_pruner.trajectories.formats.fields import as_dict, parsed
from jax_pruner.trajectories.model import Call, JsonPath, Message, Role, Sent, Span, Trajectory

Labels = tuple[int, ...] | None

_CALL_TAG = re.compile(r"<function=|<tool_call>|<command>|<execute_\w+>")
# How a scaffold's prompt says that it runs the code blocks of replies.
_PROTOCOL = re.compile(
    r"(?<!\A)Observation\b|\b(?:an|the) observation\b|triple backticks|(?:bash|one) code block"
    r"|(?i:\b(?:one|single) (?:bash |shell )?(?:command|action)\b)"
)


class Transcript:
    def __init__(self, joins_turns: bool = False) -> None:
        """`joins_turns` is for formats that spread an assistant's turn over several entries."""
        self.messages: list[Message] = []
        self._joins_turns = joins_turns
        self._calls: dict[str, Call] = {}
        self._early: dict[int, str] = {}  # Results that a log wrote before their call, with its id.
        self._unanswered: collections.deque[Call] = collections.deque()

    def say(
        self, role: Role, text: str, calls: Sequence[tuple[Any, Call]] = (), reasoning: str = ""
    ) -> None:
        """Adds a turn that is not a result, with its (id, call) pairs."""
        made = tuple(c if key is None else Call(c.name, c.arguments, str(key)) for key, c in calls)
        text = _joined(reasoning, text)
        if role == "assistant":
            self._calls.update((call.id, call) for call in made if call.id)
            if self._joins_turns and self._follows_assistant():
                earlier = self.messages.pop()
                text, made = _joined(earlier.text, text), earlier.calls + made
                reasoning = earlier.reasoning
            self._unanswered = collections.deque(made)
        self.messages.append(Message(role, text, made, reasoning=reasoning))

    def hear(self, texts: Mapping[JsonPath, str], labels: Labels = None) -> None:
        """Adds a user's turn, which is a result if it answers an assistant and looks like one."""
        text = "\n".join(texts.values())
        if self._follows_assistant():
            last = self.messages[-1]
            has_call = bool(last.calls or inline.split_calls(last.text)[1])
            observes = has_call and text.startswith("Observation:") and self._has_scaffold()
            if texts and wrappers.is_result(next(iter(texts.values())), has_call, observes):
                return self.answer(texts, labels=labels, role="user")
        self.say("user", text)

    def answer(
        self,
        texts: Mapping[JsonPath, str],
        call_id: Any = None,
        *,
        name: str = "",
        labels: Labels = None,
        role: Role = "tool",
        pieces: Mapping[JsonPath, str] | None = None,
    ) -> None:
        """Adds a result. `pieces` says where the output lies in its one text, if that is known."""
        if not self._unanswered and self._follows_assistant():
            self._find_inline_calls()
        if call_id not in (None, ""):
            call = self._calls.get(str(call_id))
        else:
            call = self._unanswered.popleft() if self._unanswered else None
        call = call or (Call(name, {}) if name else None)
        if labels is not None and len(texts) > 1:
            raise PrunerError("'kept_lines' is ambiguous on content with several text parts")
        first = len(self.messages)
        for path, whole in texts.items():
            found = pieces or wrappers.unwrap(whole)
            for inner, text in found.items():
                kept = _renumber(labels, whole, inner, text, len(found)) if inner else labels
                sent = Sent(role, whole, inner) if inner or role != "tool" else None
                part = len(self.messages) - first
                self.messages.append(
                    Message("tool", text, (), call, (*path, *inner), kept, (), part, sent)
                )
        if call_id is not None and str(call_id) not in self._calls:
            self._early |= dict.fromkeys(range(first, len(self.messages)), str(call_id))

    def finish(self, document: Any = None, task_id: Any = None, tools: Any = None) -> Trajectory:
        for index, call_id in self._early.items():
            if call := self._calls.get(call_id):
                self.messages[index] = replace(self.messages[index], call=call)
        fields = as_dict(document)
        ids = (task_id, fields.get("instance_id"), fields.get("id"))
        task_id = next((str(key) for key in ids if key is not None), None)
        return Trajectory(tuple(self.messages), task_id, parsed(tools or fields.get("tools")))

    def _follows_assistant(self) -> bool:
        return bool(self.messages) and self.messages[-1].role == "assistant"

    def _has_scaffold(self) -> bool:
        """Whether the last turn's call gets run, and is not just code that was shown to someone."""
        last = self.messages[-1]
        if last.calls or _CALL_TAG.search(last.text):
            return True
        if any(m.role == "tool" and m.sent and m.sent.role == "user" for m in self.messages):
            return True
        prompts = itertools.takewhile(lambda m: m.role != "assistant", self.messages)
        return any(_PROTOCOL.search(prompt.text) for prompt in prompts)

    def _find_inline_calls(self) -> None:
        last = self.messages[-1]
        thought, calls = inline.split_calls(last.text)
        if calls:
            sent = Sent("assistant", last.text)
            self.messages[-1] = Message("assistant", thought, tuple(calls), sent=sent)
            self._unanswered.extend(calls)


def _joined(*texts: str) -> str:
    return "\n".join(filter(None, texts))


def _renumber(labels: Labels, whole: str, inner: JsonPath, text: str, pieces: int) -> Labels:
    """Labels count the lines of a whole result, wrapper included; a piece's count its own."""
    if labels is None:
        return None
    if not isinstance(span := inner[0], Span):
        if pieces > 1:
            raise PrunerError("'kept_lines' is ambiguous on a JSON result with several texts")
        return labels
    total, before, own = count_lines(whole), whole.count("\n", 0, span.start), count_lines(text)
    if wrong := [number for number in labels if not 1 <= number <= total]:
        raise PrunerError(f"'kept_lines' names line {wrong[0]} of an output of {total} lines")
    return tuple(number - before for number in labels if 1 <= number - before <= own)
