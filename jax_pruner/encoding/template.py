"""Renders messages with a backbone's chat template, and tokenises the result."""

import datetime
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

import jinja2
import numpy as np
from jaxtyping import Bool, Int
from jinja2.sandbox import ImmutableSandboxedEnvironment

from jax_pruner.encoding.tokenizer import Tokenizer
from jax_pruner.errors import PrunerError
from jax_pruner.lines import split_lines
from jax_pruner.trajectories.model import Call, Message

# Unicode non-characters. One breaks up control strings in users' text while the template runs;
# the other brackets a tool output's number, which stands in for its text.
_BREAK, _SLOT = "\ufdd0", "\ufdd1"
_ANY_ID = "call00000"  # For a call that has none. Mistral's templates insist on nine characters.
_FOR_BASE_MODELS = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}:\n{{ m.content }}\n\n{% endfor %}"
)


class Prompt(NamedTuple):
    """Tokens, each with the tool output and line that it starts in. Elsewhere both are -1."""

    token_ids: Int[np.ndarray, "T"]
    outputs: Int[np.ndarray, "T"]  # By index among the messages.
    lines: Int[np.ndarray, "T"]
    line_counts: Int[np.ndarray, "T"]  # Of that whole output.

    @property
    def line_ends(self) -> Bool[np.ndarray, "T"]:
        """True at the last token of each line of a tool output."""
        changes = np.diff(self.lines, append=-1) | np.diff(self.outputs, append=-1)
        return (changes != 0) & (self.lines >= 0)


class ChatTemplate:
    """Templates are programs, so their habits are found by rendering a small chat.

    One that ignores tool calls or tool turns is given them as ordinary text, and one that refuses
    parallel calls is given a turn for each.
    """

    def __init__(
        self, source: str | None, tokenizer: Tokenizer, variables: Mapping[str, str]
    ) -> None:
        self._tokenizer = tokenizer
        self._template = _compile(source or _FOR_BASE_MODELS, variables)
        longest_first = sorted(tokenizer.control_ids, key=len, reverse=True)
        controls = "|".join(map(re.escape, longest_first)) or "(?!)"
        self._controls = re.compile(f"({controls})")
        self._shows_calls = self._shows_outputs = self._takes_parallel_calls = True
        self._shows_reasoning = "reasoning_content" in (source or "")

        call, task = Call("probe_call", {"key": "value"}), Message("user", "task")
        turn = Message("assistant", "why\nthought", (call,), reasoning="why")
        output = Message("tool", ' "probe\noutput" ', call=call)
        chat = [task, turn, output]
        rendered = self._try(chat)
        self._shows_calls, self._shows_outputs = call.name in rendered, _SLOT in rendered
        parallel = [task, replace(turn, calls=(call, call)), output, output]
        self._takes_parallel_calls = bool(self._try(parallel))
        spelled = self._try(chat, slots=False)
        self._escapes_outputs = json.dumps(output.text.strip())[1:-1] in spelled
        self._trims_outputs = "probe" in spelled and not any(
            form in spelled for form in (output.text, json.dumps(output.text)[1:-1])
        )
        start = self._try(chat).rpartition(_SLOT)[0]
        # The roles of later turns that change how earlier ones are shown, as by dropping reasoning.
        self.rewriting_roles = {
            later[0].role
            for later in ([turn, output], [task, turn, output])
            if not self._try([*chat, *later]).startswith(start)
        }

    def encode(self, messages: Sequence[Message]) -> Prompt:
        """Tokenises the prompt as a whole, so tokens merge at an output's edges as in serving."""
        parts = []
        for index, part in enumerate(self._controls.split(self._render(messages))):
            if index % 2:
                parts.append(np.array([[self._tokenizer.control_ids[part]], [-1], [-1], [0]]))
            elif part:
                parts.append(self._encode_text(part.replace(_BREAK, ""), messages))
        return Prompt(*np.concatenate(parts, axis=1, dtype=np.int32))

    def count(self, messages: Sequence[Message], tools: Any = None) -> int:
        """The prompt's tokens. The template gets outputs' real text, which some escape as JSON."""
        parts = self._controls.split(self._render(messages, tools, slots=False))
        texts = [part.replace(_BREAK, "") for part in parts[::2]]
        return len(parts) // 2 + self._tokenizer.count(texts)

    def _encode_text(self, part: str, messages: Sequence[Message]) -> Int[np.ndarray, "4 T"]:
        pieces = part.split(_SLOT)
        numbers = [int(number) for number in pieces[1::2]]
        texts = [self._lines_as_shown(messages[number].text) for number in numbers]
        pieces[1::2] = map("".join, texts)
        edges = np.cumsum([len(piece) for piece in pieces])
        ids, starts = self._tokenizer.encode("".join(pieces))
        outputs, lines = np.full((2, len(ids)), -1, np.int32)
        counts = np.zeros(len(ids), np.int32)
        for number, text, start, end in zip(numbers, texts, edges[:-1:2], edges[1::2], strict=True):
            first, stop = np.searchsorted(starts, [start, end])
            if first and (first == len(starts) or starts[first] > start):
                first -= 1  # A token that starts in the wrapper and reaches into the output.
            if start < end:
                line_ends = start + np.cumsum([len(line) for line in text])
                outputs[first:stop], counts[first:stop] = number, len(text)
                lines[first:stop] = np.searchsorted(line_ends[:-1], starts[first:stop], "right")
        return np.stack([ids, outputs, lines, counts])

    def _lines_as_shown(self, text: str) -> list[str]:
        """An output's lines, trimmed or escaped as the template would."""
        lines = split_lines(text)
        if self._trims_outputs and not text.isspace():
            blank = [""] * text.count("\n", 0, len(text) - len(text.lstrip()))
            lines = (blank + split_lines(text.strip()) + [""] * len(lines))[: len(lines)]
        if self._escapes_outputs:
            return [json.dumps(line, ensure_ascii=False)[1:-1] for line in lines]
        return lines

    def _render(self, messages: Sequence[Message], tools: Any = None, slots: bool = True) -> str:
        """With `slots`, each tool output's number stands in for its text."""
        turns = []
        for index, message in enumerate(messages):
            if slots and message.role == "tool":
                empty = self._escape(self._turn(replace(message, text="")))
                turns.append(empty | {"content": f"{_SLOT}{index}{_SLOT}"})
            elif self._takes_parallel_calls:
                turns.append(self._escape(self._turn(message)))
            else:
                others = [Message("assistant", "", (call,)) for call in message.calls[1:]]
                each = [replace(message, calls=message.calls[:1]), *others]
                turns += [self._escape(self._turn(turn)) for turn in each]
        given = {"messages": turns, "tools": self._escape(tools) or None}
        try:
            return self._template.render(given, add_generation_prompt=False)
        except Exception as error:  # A template is a program, and may fail in any way.
            raise PrunerError(f"the chat template refuses it: {error}") from error

    def _try(self, messages: Sequence[Message], slots: bool = True) -> str:
        """The rendered chat, or nothing if the template refuses it."""
        try:
            return self._render(messages, slots=slots)
        except PrunerError:
            return ""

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
