"""Finds the lines that an agent's edits replace, in the outputs that showed them.

This judges `--keep-used`, so it shares no code with it. It parses commands with the shell's and
Python's own grammars, and runs their patterns, where the guard matches text.
"""

import ast
import contextlib
import re
import shlex
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jax_pruner.trajectories import Message

_LOOKED_AT_OUTPUTS = 200  # Before each edit.
_TELLING_CHARS = 12  # A shorter line of a replaced text could be any of its lookalikes.
_PREFIX = re.compile(r"(?:(?P<path>[^\s:]{1,300}\.\w+)[:-]|\s*)(?P<number>\d{1,9})(?:[\t:→|-]|$)")
_HEREDOC = re.compile(r"<<-?\s*['\"]?(\w+)['\"]?[^\n]*\n(.*?)\n\1$", re.DOTALL | re.MULTILINE)
_SED = re.compile(
    r"\s*(?:(?P<first>\d+)(?:,(?P<last>\d+))?|/(?P<address>(?:\\.|[^/\\])+)/)?\s*"
    r"(?:s(?P<mark>[^\w\s\\])(?P<pattern>(?:\\.|(?!(?P=mark))[^\\])+)(?P=mark)|[dc])",
    re.DOTALL,
)
_EDITOR_RANGE = re.compile(r"edit (\d+):(\d+)")


class Edit(NamedTuple):
    """What one edit replaces: a text, or the lines of a file that fit a pattern and a range."""

    text: str = ""
    file: str = ""
    pattern: re.Pattern[str] | None = None
    numbers: range | None = None


class ShownLine(NamedTuple):
    file: str
    number: int
    text: str


def edit_targets(messages: Sequence[Message]) -> list[tuple[int, list[int]]]:
    """For each edit whose target was shown: the latest output to show it, and its lines from 0."""
    shown: dict[int, list[ShownLine]] = {}
    targets = []
    for index, message in enumerate(messages):
        if message.role == "tool":
            shown[index] = _shown_lines(message.text)
        for edit in (edit for call in message.calls for edit in _edits(dict(call.arguments))):
            for earlier in list(shown)[: -_LOOKED_AT_OUTPUTS - 1 : -1]:
                if lines := _replaced(edit, shown[earlier], messages[earlier]):
                    targets.append((earlier, lines))
                    break
    return targets


def _shown_lines(text: str) -> list[ShownLine]:
    lines = []
    for line in text.removesuffix("\n").split("\n"):
        found = _PREFIX.match(line)
        place = (found["path"] or "", int(found["number"])) if found else ("", 0)
        lines.append(ShownLine(*place, line[found.end() if found else 0 :].rstrip("\r")))
    return lines


def _replaced(edit: Edit, lines: list[ShownLine], output: Message) -> list[int]:
    if edit.text:
        old = [line.strip() for line in edit.text.strip().split("\n")]
        joined = "\n".join(line.text.strip() for line in lines)
        at = joined.find(whole := "\n".join(old)) if max(map(len, old)) >= _TELLING_CHARS else -1
        first = joined.count("\n", 0, at)
        return list(range(first, first + whole.count("\n") + 1)) if at >= 0 else []
    is_its_file = edit.file in str(output.call) if edit.file else "[File: " in output.text
    return [
        index
        for index, (file, number, text) in enumerate(lines)
        if (file.endswith(edit.file) if file else is_its_file)
        and (edit.numbers is None or number in edit.numbers)
        and (edit.pattern is None or edit.pattern.search(text[:1000]))
    ]


def _edits(arguments: Any, key: str = "") -> Iterator[Edit]:
    if isinstance(arguments, dict):
        for name, value in arguments.items():
            yield from _edits(value, name.lower())
    elif isinstance(arguments, list):
        for value in arguments:
            yield from _edits(value, key)
    elif isinstance(arguments, str) and key.startswith(("old", "search")):
        yield Edit(arguments)
    elif isinstance(arguments, str):
        if span := _EDITOR_RANGE.match(arguments):
            yield Edit(numbers=range(int(span[1]), int(span[2]) + 1))
        if "\n@@" in arguments:
            for removed in re.findall(r"(?m)(?:^-(?!--).*\n)+", arguments):
                yield Edit(re.sub("(?m)^-", "", removed))
        for _, body in _HEREDOC.findall(arguments):
            yield from _python_edits(body)
        yield from _shell_edits(_HEREDOC.sub("", arguments))


def _shell_edits(command: str) -> Iterator[Edit]:
    if "sed" not in command and "python" not in command:
        return
    lexer, step = shlex.shlex(command, posix=True, punctuation_chars="|&;\n"), list[str]()
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    with contextlib.suppress(ValueError):  # Its quotes do not pair up.
        for word in [*lexer, ";"]:
            if word.strip("|&;\n") or not word:
                step.append(word)
                continue
            if step[:1] == ["sed"] and any(re.match(r"-[Er]?i|--in-place", w) for w in step):
                yield from _sed_edits(step[1:])
            elif step[1:2] == ["-c"] and step[2:]:
                yield from _python_edits(step[2])
            step = []


def _sed_edits(words: list[str]) -> Iterator[Edit]:
    is_extended = any(re.fullmatch(r"-\w*[Er]\w*", word) for word in words)
    *scripts, path = [word for word in words if word and not word.startswith("-")] or [""]
    for found in filter(None, map(_SED.match, scripts)):
        source = found["pattern"] or found["address"]
        if source and not is_extended:  # Basic expressions escape the other way round.
            source = re.sub(r"\\([(){}+?|])|([(){}+?|])|(\\.)", _swap_escape, source)
        first = found["first"] and int(found["first"])
        numbers = range(first, int(found["last"] or first) + 1) if first else None
        with contextlib.suppress(re.error), warnings.catch_warnings(action="ignore"):
            pattern = re.compile(source) if source else None
            if numbers or (pattern and not pattern.search("")):
                yield Edit(file=path.rpartition("/")[2], pattern=pattern, numbers=numbers)


def _swap_escape(match: re.Match[str]) -> str:
    return match[1] or match[3] or f"\\{match[2]}"


def _python_edits(source: str) -> Iterator[Edit]:
    """The first argument of each `.replace`, in a script that writes a file."""
    if ".replace(" not in source or "write" not in source:
        return
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    values = {ast.unparse(n.targets[0]): n.value for n in nodes if isinstance(n, ast.Assign)}
    for node in nodes:
        match node:
            case ast.Call(ast.Attribute(attr="replace"), [old, _, *_]):
                value = values.get(old.id) if isinstance(old, ast.Name) else old
                if isinstance(value, ast.Constant) and isinstance(value.value, str) and value.value:
                    yield Edit(value.value)
