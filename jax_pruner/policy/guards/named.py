"""Finds the functions that the task or the call names."""

import collections
import re
from collections.abc import Iterator

from jax_pruner.policy.guards.calls import Request, strings_in
from jax_pruner.policy.guards.outline import Definition, definitions
from jax_pruner.policy.guards.tasks import Task, code_names, stems
from jax_pruner.trajectories.model import Message

MAX_FUNCTION_LINES = 400
MAX_TYPE_LINES = 60
MAX_HINTED_LINES = 40  # For a function that is only hinted at.
_MAX_NAMESAKES = 3  # A name or a word that more definitions share picks out none of them.
_SYMBOL_KEY = re.compile(r"(?:function|method|class|symbol)(?:_?name)?|name(?:_path)?", re.I)
_WORD = re.compile(r"\w+")
_REGEX_ESCAPE = re.compile(r"\\[a-z]")


def named_spans(
    output: Message, request: Request, task: Task, thought: str
) -> Iterator[tuple[int, int]]:
    """The first and last line of each named definition."""
    if not (found := definitions(output.text)):
        return
    named = task.words | _names_in_call(output, request)
    hinted = set(task.mentioned_names)
    if task.short:
        hinted |= code_names(thought) | _described(found, task)
    counts = collections.Counter(definition.name for definition in found)
    for name, is_function, first, last in found:
        if name in named and (counts[name] <= _MAX_NAMESAKES or not name.startswith("__")):
            limit = MAX_FUNCTION_LINES if is_function else MAX_TYPE_LINES
            yield first, last if last - first < limit else first
        elif is_function and name in hinted and counts[name] <= _MAX_NAMESAKES:
            yield first, last if last - first < MAX_HINTED_LINES else first


def _names_in_call(output: Message, request: Request) -> set[str]:
    arguments = strings_in(output.call.arguments if output.call else {})
    texts = [text.rpartition(".")[2] for key, text in arguments if _SYMBOL_KEY.fullmatch(key)]
    texts.append(request.search_terms or "")
    for program, *words in request.steps:
        if program in ("sed", "awk"):
            texts += [word for word in words[:2] if word.startswith("/") and "/," in word]
    return set(_WORD.findall(_REGEX_ESCAPE.sub(" ", " ".join(texts))))


def _described(found: list[Definition], task: Task) -> set[str]:
    """Functions whose names share a rare word with the task, as `can_upload` with "uploads"."""
    holders = collections.defaultdict(set)
    for definition in found:
        for stem in stems(definition.name) & task.stems:
            holders[stem].add(definition.name)
    return {name for names in holders.values() if len(names) <= _MAX_NAMESAKES for name in names}
