"""Renders messages with a backbone's chat template, and tokenises the result."""

import datetime
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import jinja2
import numpy as np
from jaxtyping import Int
from jinja2.sandbox import ImmutableSandboxedEnvironment

from jax_pruner.encoding.tokenizer import Tokenizer
from jax_pruner.errors import PrunerError
from jax_pruner.lines import lines_at
from jax_pruner.trajectories.model import Call, Message

# Unicode non-characters. One breaks up control strings in users' text while the template runs;
# the other brackets a tool output's number, which stands in for its text.
_BREAK, _SLOT = "\ufdd0", "\ufdd1"
_ANY_ID = "call00000"  # For a call that has none. Mistral's templates insist on nine characters.
_FOR_BASE_MODELS = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}:\n{{ m.content }}\n\n{% endfor %}"
)


class Prompt(NamedTuple):
    """Each token, with the message and line that it starts in; both are -1 outside tool outputs."""

    token_ids: Int[np.ndarray, "T"]
    outputs: Int[np.ndarray, "T"]
    lines: Int[np.ndarray, "T"]


class ChatTemplate:
    """A template that ignores tool calls or tool turns is given them as ordinary text."""

    def __init__(
        self, source: str | None, tokenizer: Tokenizer, variables: Mapping[str, str]
    ) -> None:
        self._tokenizer = tokenizer
        self._template = _compile(source or _FOR_BASE_MODELS, variables)
        longest_first = sorted(tokenizer.control_ids, key=len, reverse=True)
        controls = "|".join(map(re.escape, longest_first)) or "(?!)"
        self._controls = re.compile(f"({controls})")
        self._shows_calls = self._shows_outputs = True
        self._shows_reasoning = "reasoning_content" in (source or "")
        call = Call("probe_call", {"key": "value"})
        probe = [
            Message("user", "task"),
            Message("assistant", "thought", (call,)),
            Message("tool", "output", call=call),
        ]
        try:
            rendered = self._render(probe)
        except PrunerError:
            rendered = ""
        self._shows_calls, self._shows_outputs = call.name in rendered, _SLOT in rendered

    def encode(self, messages: Sequence[Message]) -> Prompt:
        """Tokenises the prompt as a whole, so tokens merge at an output's edges as in serving."""
        parts = []
        for index, part in enumerate(self._controls.split(self._render(messages))):
            if index % 2:
                parts.append(np.array([[self._tokenizer.control_ids[part]], [-1], [-1]], np.int32))
            elif part:
                parts.append(self._encode_text(part.replace(_BREAK, ""), messages))
        return Prompt(*np.concatenate(parts, axis=1))

    def count(self, messages: Sequence[Message], tools: Any = None) -> int:
        """The prompt's tokens. The template gets outputs' real text, which some escape as JSON."""
        parts = self._controls.split(self._render(messages, tools, slots=False))
        texts = [part.replace(_BREAK, "") for part in parts[::2]]
        return len(parts) // 2 + self._tokenizer.count(texts)

    def _encode_text(self, part: str, messages: Sequence[Message]) -> Int[np.ndarray, "3 T"]:
        pieces = part.split(_SLOT)
        numbers = [int(number) for number in pieces[1::2]]
        pieces[1::2] = [messages[number].text for number in numbers]
        edges = np.cumsum([len(piece) for piece in pieces])
        ids, starts = self._tokenizer.encode("".join(pieces))
        outputs, lines = np.full((2, len(ids)), -1, np.int32)
        for number, start, end in zip(numbers, edges[:-1:2], edges[1::2], strict=True):
            first, stop = np.searchsorted(starts, [start, end])
            if first and (first == len(starts) or starts[first] > start):
                first -= 1  # A token that starts in the wrapper and reaches into the output.
            if start < end:
                outputs[first:stop] = number
                lines[first:stop] = lines_at(messages[number].text, starts[first:stop] - start)
        return np.stack([ids, outputs, lines])

    def _render(self, messages: Sequence[Message], tools: Any = None, slots: bool = True) -> str:
        """With `slots`, each tool output's number stands in for its text."""
        turns = [self._escape(self._turn(message)) for message in messages]
        for index, message in enumerate(messages):
            if slots and message.role == "tool":
                turns[index]["content"] = f"{_SLOT}{index}{_SLOT}"
        given = {"messages": turns, "tools": self._escape(tools) or None}
        try:
            return self._template.render(given, add_generation_prompt=False)
        except Exception as error:  # A template is a program, and may fail in any way.
            raise PrunerError(f"the chat template refuses it: {error}") from error

    def _turn(self, message: Message) -> dict[str, Any]:
        turn: dict[str, Any] = {"role": message.role, "content": message.text}
        if message.role == "tool" and not self._shows_outputs:
            turn["role"] = "user"
        elif message.role == "tool":
            call = message.call or Call("", {})
            turn |= {"name": call.name, "tool_call_id": call.id or _ANY_ID}
        if message.reasoning and self._shows_reasoning:
            answer = message.text[len(message.reasoning) + 1 :]
            turn |= {"reasoning_content": message.reasoning, "content": answer}
        if message.calls and self._shows_calls:
            turn["tool_calls"] = [
                {
                    "id": call.id or _ANY_ID,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                }
                for call in message.calls
            ]
        elif message.calls:
            turn["content"] = "\n".join(filter(None, [turn["content"], *map(str, message.calls)]))
        return turn

    def _escape(self, value: Any) -> Any:
        if isinstance(value, str):
            plain = value.replace(_SLOT, "\ufffd")
            return self._controls.sub(lambda match: _BREAK.join(match[0]), plain)
        if isinstance(value, Mapping):
            return {self._escape(key): self._escape(item) for key, item in value.items()}
        return [self._escape(item) for item in value] if isinstance(value, list) else value


def _compile(source: str, variables: Mapping[str, str]) -> jinja2.Template:
    """Gives a template the sandbox, filters and functions that it has in transformers."""

    def refuse(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda x, **how: json.dumps(x, **{"ensure_ascii": False} | how)
    # The date is fixed, or scores would change overnight.
    functions = {"raise_exception": refuse, "strftime_now": datetime.date(2025, 1, 1).strftime}
    source = re.sub(r"({%-?\s*(?:end)?)generation(?=\s*-?%})", r"\1with", source)
    try:
        return environment.from_string(source, globals={**variables, **functions})
    except jinja2.TemplateSyntaxError as error:
        raise PrunerError(f"the chat template is not valid: {error}") from error
