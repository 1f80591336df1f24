"""Finds the lines of tool outputs that the agent later quotes or edits."""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Bool

from jax_pruner.lines import lines_at, split_lines
from jax_pruner.trajectories.model import Call, Message

_DISTINCTIVE_CHARS = 8  # A shorter line, such as `else:`, counts only next to a longer one.
# What cat -n, grep -n and editors put before a line.
_NUMBER = re.compile(r"\s*(?:\S{1,300}?[:-])??(\d{1,9})(?:[\t :|→-]|\s*$)")
_REPLACED_KEY = re.compile(r"old_?(?:str|string|text)|search|to_replace", re.IGNORECASE)
_REPLACED_TEXT = re.compile(
    r"""(?:\bsed\b.{0,200}?['"\d/ ]s([/|#@])((?:\\.|(?!\1).){1,500})\1)"""
    r"""|\.replace\(\s*(['"])((?:\\.|(?!\3).){1,500})\3"""
)
_QUOTED_CODE = re.compile(r"`([^`\n]+)`")
_EDITED_RANGE = re.compile(
    r"""^edit (\d{1,9}):(\d{1,9})|\bsed -i.{0,40}?['" ](\d{1,9})(?:,(\d{1,9}))? ?[acdis]""",
    re.MULTILINE,
)
FILE_NAME = re.compile(r"(?<![\w-])[\w-]{1,200}\.[A-Za-z]\w{0,5}\b")


@dataclass
class _Uses:
    lines: set[str] = field(default_factory=set)  # Without indentation.
    fragments: set[str] = field(default_factory=set)  # May start and end within a line.
    ranges: list[tuple[set[str], int, int]] = field(default_factory=list)  # Files, first, last.


def used_lines(
    messages: Sequence[Message], wanted: Collection[int]
) -> dict[int, Bool[np.ndarray, "N"]]:
    uses, used = _Uses(), {}
    for index, message in reversed(list(enumerate(messages))):
        if index in wanted:
            used[index] = _find(message, uses)
        elif message.role == "assistant":
            _note_text(message.text, uses)
            quotes = _QUOTED_CODE.findall(message.text)  # A bare name is no quotation.
            uses.fragments |= {q for q in quotes if len(q) >= _DISTINCTIVE_CHARS and " " in q}
            for call in message.calls:
                _note_call(call, uses)
    return used


def _note_call(call: Call, uses: _Uses) -> None:
    for key, text in _strings(call.arguments):
        _note_text(text, uses)
        if _REPLACED_KEY.fullmatch(key):
            uses.fragments.add("\n".join(line.strip() for line in text.strip().split("\n")))
        for match in _EDITED_RANGE.finditer(text):
            first, last = match[1] or match[3], match[2] or match[4] or match[3]
            files = set() if match[1] else set(FILE_NAME.findall(text))
            uses.ranges.append((files, int(first), int(last)))
    first = call.arguments.get("start_line", call.arguments.get("insert_line"))
    if str(first).isdecimal() and "edit" in call.name.lower():
        last = str(call.arguments.get("end_line"))
        files = set(FILE_NAME.findall(str(call.arguments.get("path"))))
        uses.ranges.append(
            (files, int(str(first)[:9]), int(last[:9] if last.isdecimal() else str(first)[:9]))
        )


def _note_text(text: str, uses: _Uses) -> None:
    for line in re.split("\n|\"\"\"|'''", text) + text.split("\n"):
        uses.lines |= {line.strip(), line.removeprefix("-").strip(), unnumbered(line)[1]}
    for match in _REPLACED_TEXT.finditer(text):
        pattern = (match[2] or match[4]).strip("^$").replace("\\n", "\n")
        for piece in re.sub(r"\\(.)", r"\1", pattern).replace(".*", "\n").split("\n"):
            uses.fragments.add(piece.strip())


def _find(output: Message, uses: _Uses) -> Bool[np.ndarray, "N"]:
    lines = [line.strip() for line in split_lines(output.text)]
    numbers, codes = zip(*map(unnumbered, lines), strict=True)
    used, at = np.zeros(len(lines), bool), 0
    quoted = (
        line in uses.lines or code in uses.lines or not code
        for line, code in zip(lines, codes, strict=True)
    )
    for is_quoted, run in itertools.groupby(quoted):
        stop = at + len(list(run))
        used[at:stop] = is_quoted and max(map(len, codes[at:stop])) >= _DISTINCTIVE_CHARS
        at = stop
    for text in {"\n".join(lines) + "\n", "\n".join(codes) + "\n"}:
        found = [
            m.span()
            for f in uses.fragments
            if f and f in text
            for m in re.finditer(re.escape(f), text)
        ]
        for first, last in lines_at(text, np.array(found, int).reshape(-1, 2) - [0, 1]):
            used[first : last + 1] = True
    shown = set(FILE_NAME.findall(f"{output.call}\n{lines[0]}"))
    numbered = np.array(numbers if any(numbers) else range(1, len(lines) + 1))
    for files, first, last in uses.ranges:
        if files & shown or (not files and "[File: " in output.text):  # SWE-agent's open file.
            used |= (first <= numbered) & (numbered <= last)
    return used


def unnumbered(line: str) -> tuple[int, str]:
    match = _NUMBER.match(line)
    return (int(match[1]), line[match.end() :].strip()) if match else (0, line.strip())


def _strings(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each string in a call's arguments, with the key that it is under."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _strings(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item, key)
