"""Turns a chat into the windows of tokens that a backbone prefills."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Int

from jax_pruner.encoding.squeezing import squeeze
from jax_pruner.encoding.task import tasks_before
from jax_pruner.encoding.template import ChatTemplate, Prompt
from jax_pruner.encoding.tokenizer import Tokenizer
from jax_pruner.encoding.windows import Window, cut
from jax_pruner.hub import ModelFiles
from jax_pruner.trajectories.model import Message

_CHARS_PER_TOKEN = 8  # Generous; bounds how much text is tokenised only to be cut.


@dataclass(frozen=True)
class Encoder:
    tokenizer: Tokenizer
    template: ChatTemplate
    window: Window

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

    def encode(
        self, messages: Sequence[Message], wanted: Collection[int], tasks: Sequence[str] = ()
    ) -> list[Prompt]:
        """Windows that mark, in order, each line of the non-empty outputs at the `wanted` indices.

        A caller that encodes one chat many times passes its `tasks`, so that they are found once.
        """
        if not (indices := [index for index in sorted(wanted) if messages[index].text]):
            return []
        tasks = tasks or self.tasks(messages[: indices[-1] + 1])
        if self.window.rule == "history":
            return list(self._after_history(messages, indices, tasks))
        return [w for index in indices for w in self._after_call(messages, index, tasks[index])]

    def tasks(self, messages: Sequence[Message]) -> list[str]:
        return list(tasks_before(messages, self.tokenizer.clip, self.window.task_tokens))

    def _after_history(
        self, messages: Sequence[Message], wanted: Sequence[int], tasks: Sequence[str]
    ) -> Iterator[Prompt]:
        """Each output is read as the agent's request showed it.

        Outputs share one rendering of the chat, up to a turn that would change what came before.
        """

        def task_turn(index: int) -> Int[np.ndarray, "P"]:
            return self.template.encode([Message("user", tasks[index])]).token_ids

        roles = self.template.rewriting_roles
        rewrites = np.cumsum([message.role in roles for message in messages[: wanted[-1] + 1]])
        for _, group in itertools.groupby(wanted, lambda index: rewrites[index]):
            sharing = set(group)
            prompt = self.template.encode(messages[: max(sharing) + 1])
            yield from cut(prompt, task_turn, self.window, sharing)

    def _after_call(self, messages: Sequence[Message], index: int, task: str) -> Iterator[Prompt]:
        """The output is read after the task, and the end of the turn that called the tool."""
        output, window = messages[index], self.window
        output = replace(output, text=squeeze(output.text)) if window.squeeze else output
        earlier = (messages[at] for at in reversed(range(index)))
        thought = next((turn.text for turn in earlier if turn.role == "assistant"), "")
        thought = thought[-1 - _CHARS_PER_TOKEN * window.call_tokens :]
        request = Message("user", task)
        caller = Message("assistant", thought, (output.call,) if output.call else ())
        prompt = self.template.encode([request, caller, output])
        task_end = len(self.template.encode([request]).token_ids)
        call_start = max(task_end, np.argmax(prompt.lines >= 0) - window.call_tokens)
        prompt = Prompt(*(np.delete(column, slice(task_end, call_start)) for column in prompt))
        prompt.outputs[prompt.lines >= 0] = index
        prefix = prompt.token_ids[: np.argmax(prompt.lines >= 0)]
        return cut(prompt, lambda _: prefix, window, {index})
