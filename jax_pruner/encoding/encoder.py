"""Turns a trajectory into the segments that a backbone prefills."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from jax_pruner.encoding.hints import line_hints
from jax_pruner.encoding.task import tasks_before
from jax_pruner.encoding.template import ChatTemplate, Prompt
from jax_pruner.encoding.tokenizer import Tokenizer
from jax_pruner.encoding.windows import Window, cut
from jax_pruner.hub import ModelFiles
from jax_pruner.lines import count_lines
from jax_pruner.trajectories.model import Message

_CHARS_PER_TOKEN = 8  # Generous; bounds how much text is tokenised only to be cut.


@dataclass(frozen=True)
class Encoded:
    segments: list[Prompt]  # In order; each is prefilled apart from the others.
    line_counts: dict[int, int]  # Of each output that they mark, by message index.
    hints: dict[int, Float[np.ndarray, "N C"]] = field(default_factory=dict)

    def at_line_ends(self) -> Self:
        """The same, with only each line's last token marked."""
        segments = []
        for token_ids, outputs, lines in self.segments:
            is_last = (np.diff(lines, append=-1) | np.diff(outputs, append=-1)) != 0
            segments.append(Prompt(token_ids, outputs, np.where(is_last, lines, -1)))
        return replace(self, segments=segments)


@dataclass(frozen=True)
class Encoder:
    tokenizer: Tokenizer
    template: ChatTemplate
    window: Window
    with_hints: bool = False  # A line head needs them.

    @classmethod
    def load(cls, files: ModelFiles, window: Window, template: str | None = None) -> Self:
        """`template` is Jinja source to use in place of the model's own."""
        tokenizer = Tokenizer(files.json("tokenizer.json"))
        config = files.json("tokenizer_config.json") if files.find("tokenizer_config.json") else {}
        source = config.get("chat_template")
        if isinstance(source, list):
            source = {entry["name"]: entry["template"] for entry in source}.get("default")
        if path := files.find("chat_template.jinja"):
            source = path.read_text(encoding="utf-8")
        tokens = {key: config.get(key) or "" for key in ("bos_token", "eos_token")}
        tokens = {key: t["content"] if isinstance(t, dict) else t for key, t in tokens.items()}
        return cls(tokenizer, ChatTemplate(template or source, tokenizer, tokens), window)

    def encode(self, messages: Sequence[Message], wanted: Collection[int]) -> Encoded:
        """Marks the lines of the tool outputs at the `wanted` indices, empty ones aside."""
        counts = {i: count_lines(messages[i].text) for i in sorted(wanted) if messages[i].text}
        if not counts:
            return Encoded([], {})
        messages = messages[: max(counts) + 1]
        tasks = list(tasks_before(messages, self.tokenizer.clip, self.window.task_tokens))
        rule = self._pinned if self.window.rule == "pinned" else self._history
        hints = line_hints(messages, counts) if self.with_hints else {}
        return Encoded(list(rule(messages, tasks, counts)), counts, hints)

    def _history(
        self, messages: Sequence[Message], tasks: Sequence[str], wanted: Collection[int]
    ) -> Iterator[Prompt]:
        def task_turn(index: int) -> Int[np.ndarray, "P"]:
            return self.template.encode([Message("user", tasks[index])]).token_ids

        return cut(self.template.encode(messages), task_turn, self.window, wanted)

    def _pinned(
        self, messages: Sequence[Message], tasks: Sequence[str], wanted: Collection[int]
    ) -> Iterator[Prompt]:
        thought = ""
        for index, message in enumerate(messages):
            if message.role == "assistant":
                thought = message.text[-1 - _CHARS_PER_TOKEN * self.window.call_tokens :]
            elif index in wanted:
                yield from self._pinned_output(index, message, tasks[index], thought)

    def _pinned_output(
        self, index: int, output: Message, task: str, thought: str
    ) -> Iterator[Prompt]:
        request = Message("user", task)
        caller = Message("assistant", thought, (output.call,) if output.call else ())
        token_ids, _, lines = self.template.encode([request, caller, output])
        task_end = len(self.template.encode([request]).token_ids)
        call_start = max(task_end, np.argmax(lines >= 0) - self.window.call_tokens)
        token_ids, lines = (np.delete(x, slice(task_end, call_start)) for x in (token_ids, lines))
        prompt = Prompt(token_ids, np.where(lines >= 0, index, -1), lines)
        prefix = token_ids[: np.argmax(lines >= 0)]
        return cut(prompt, lambda _: prefix, self.window, {index})
