"""Puts new text in place of old, leaving the rest of a document exactly as it was."""

import copy
import functools
import itertools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from jax_pruner.lines import original, split_lines
from jax_pruner.trajectories.model import Embedded, JsonPath, Message, Span, Trajectory

Texts = Mapping[JsonPath, str]

_LABEL_KEYS = ("kept_lines", "kept_frags")
_decode = json.JSONDecoder().raw_decode
_PUNCTUATION: Any = re.compile(r"[\s,:]*")
_SPELLED_LINE = re.compile(r"(?:[^\\]++|\\[^n])*+(?:\\n)?")


class Spelled(str):
    """A JSON literal, with any quotes, that is to be written just as it is."""


class Found(NamedTuple):
    start: int
    stop: int
    value: Any


def changes_to(document: Any, trajectory: Trajectory, texts: Mapping[int, str]) -> Texts:
    """What to rewrite, so that the outputs at these indices have new texts.

    Their labels would then point at other lines, so those become null.
    """
    changes = trajectory.changes(texts)
    labelled = [trajectory.messages[i] for i in texts.keys() & trajectory.labelled.keys()]
    parse = functools.cache(json.loads)
    for output in labelled:
        path: tuple[Any, ...] = output.path or ()
        value, holder = document, None
        for depth, step in enumerate(path):
            for key in _LABEL_KEYS if isinstance(value, dict) else ():
                holder = (*path[:depth], key) if isinstance(value.get(key), list) else holder
            if not isinstance(step, Span):
                value = parse(value) if step is Embedded.JSON else value[step]
        if holder:
            changes[holder] = Spelled("null")
    return changes


def rewrite_document(document: Any, texts: Texts) -> Any:
    """A copy of the document, with these texts changed."""
    return rewrite_value(copy.deepcopy(document), texts)


def rewrite_value(document: Any, texts: Texts) -> Any:
    """As `rewrite_document`, but what no path passes through is shared with the original."""
    if (text := texts.get(())) is not None:
        return json.loads(text) if isinstance(text, Spelled) else text
    if not (steps := by_first_step(texts)):
        return document
    if Embedded.JSON in steps:
        return rewrite_source(document, steps[Embedded.JSON])
    if isinstance(document, str):
        return _splice(document, [(at.start, at.stop, rest[()]) for at, rest in steps.items()])
    document = copy.copy(document)
    for step, rest in steps.items():
        document[step] = rewrite_value(document[step], rest)
    return document


def rewrite_source(source: str, texts: Texts, starts: Sequence[int] = ()) -> str:
    """The JSON with only these texts changed. `starts` is as in `locate`."""
    strings, edits = by_string(texts), []
    for path, (start, stop, old) in locate(source, strings, starts).items():
        if not isinstance(literal := strings[path].get(()), Spelled):
            literal = _spell(rewrite_value(old, strings[path]), old, source[start:stop])
        edits.append((start, stop, literal))
    return _splice(source, edits)


def by_first_step(texts: Texts) -> dict[Any, dict[JsonPath, str]]:
    return _grouped((path[0], path[1:], text) for path, text in texts.items())


def by_string(texts: Texts) -> dict[JsonPath, dict[JsonPath, str]]:
    """Groups texts by the path of the string that holds them, with their paths within it."""

    def split(path: JsonPath) -> tuple[JsonPath, JsonPath]:
        inside = (n for n, step in enumerate(path) if isinstance(step, Span | Embedded))
        length = next(inside, len(path))
        return path[:length], path[length:]

    return _grouped((*split(path), text) for path, text in texts.items())


def locate(
    source: str, paths: Iterable[JsonPath], starts: Sequence[int] = ()
) -> dict[JsonPath, Found]:
    """Where these values lie in valid JSON. With `starts`, it is a list whose items start there."""
    wanted: dict[Any, Any] = {}
    for path in paths:
        branch = wanted
        for step in path:
            branch = branch.setdefault(step, {})
    found: dict[JsonPath, Found] = {}
    if starts:
        for index, branch in wanted.items():
            _visit(source, starts[index], (index,), branch, found)
    elif wanted:
        _visit(source, _PUNCTUATION.match(source).end(), (), wanted, found)
    return {path: found[path] for path in paths}


def _visit(
    source: str, at: int, path: JsonPath, branch: dict[Any, Any], found: dict[JsonPath, Found]
) -> int:
    """Adds the wanted values within the one that starts `at`, and gives its end."""
    if not branch or source[at] not in "[{":
        value, end = _decode(source, at)
        found[path] = Found(at, end, value)
        return end
    is_object, at = source[at] == "{", at + 1
    for step in itertools.count():
        if source[at := _PUNCTUATION.match(source, at).end()] in "]}":
            break
        if is_object:
            step, at = _decode(source, at)
            at = _PUNCTUATION.match(source, at).end()
        if step in branch:
            at = _visit(source, at, (*path, step), branch[step], found)
        else:
            _, at = _decode(source, at)
    return at + 1


def as_sent(messages: Sequence[Message], texts: Mapping[int, str]) -> list[Message]:
    """The conversation as a model gets it, wrappers included, with new text at these indices."""
    sent: list[Message] = []
    changes: dict[JsonPath, str] = {}
    for index, message in enumerate(messages):
        if message.sent is None:
            sent.append(replace(message, text=texts.get(index, original(message.text))))
            continue
        role, whole, inner = message.sent
        earlier = messages[index - 1].sent if message.part else None
        if earlier and earlier.text is whole and earlier.inner != inner:
            sent.pop()  # Another piece of the same string.
        else:
            changes = {}
        if inner is not None and index in texts:
            changes[inner] = texts[index]
        sent.append(Message(role, rewrite_value(whole, changes), call=message.call))
    return sent


def _spell(text: str, old: str, literal: str) -> str:
    """A literal for `text`, in which lines from `old` are escaped as they are in its `literal`."""
    if "\\u" not in literal and "\\/" not in literal:
        return json.dumps(text, ensure_ascii=False)
    if json.dumps(old) == literal:
        return json.dumps(text)
    spellings = {json.loads(f'"{line}"'): line for line in _SPELLED_LINE.findall(literal[1:-1])}
    lines = (spellings.get(line) or json.dumps(line)[1:-1] for line in split_lines(text))
    return f'"{"".join(lines)}"'


def _splice(text: str, edits: Iterable[tuple[int, int, str]]) -> str:
    parts, done = [], 0
    for start, stop, new in sorted(edits):
        parts += [text[done:start], new]
        done = stop
    return "".join([*parts, text[done:]])


def _grouped(entries: Iterable[tuple[Any, JsonPath, str]]) -> dict[Any, dict[JsonPath, str]]:
    groups: dict[Any, dict[JsonPath, str]] = {}
    for key, rest, text in entries:
        groups.setdefault(key, {})[rest] = text
    return groups
