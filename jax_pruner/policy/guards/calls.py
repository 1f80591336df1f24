"""What a tool call asks for, whatever the scaffold calls its tools."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from jax_pruner.trajectories.model import Call

_INSPECTED_CHARS = 2000
_COMMAND_KEYS = ("command", "cmd", "keystrokes", "input", "script", "code", "commands")
_PATH_KEY = re.compile(
    r"(?:(?:file|target|absolute|relative|notebook|script)_?)?(?:path|file|name)", re.IGNORECASE
)
# A word of a shell command, or what separates two commands.
_SHELL_WORD = re.compile(
    r"""(?:[^\s'"\\;|&()<>]++|'[^']*+'|"(?:[^"\\]++|\\.)*+"|\\.)++|\d?[<>]++&?|[;|&()\n]""",
    re.DOTALL,
)
_QUOTED = re.compile(r"""'([^']*+)'|"((?:[^"\\]++|\\.)*+)"|\\(.)""", re.DOTALL)
_ESCAPED_IN_QUOTES = re.compile(r'\\([\\"$`])')
_SHELLS = {"bash", "sh", "zsh"}
_LAUNCHERS = {"sudo", "time", "xargs", "do", "then", "env", "command", "{", "\n"}
_READERS = {"cat", "nl", "sed", "head", "tail", "less", "more", "bat", "open", "awk", "get-content"}
_SEARCHERS = {"grep", "egrep", "fgrep", "zgrep", "rg", "ag", "ack", "select-string"}
_READING_TOOL = re.compile(r"read|view|open|cat\b|inspect|(?:get|show|fetch)_?file")
_SEARCHING_TOOL = re.compile(r"grep|(?<!web)(?<!web_)search|references|usages|callers|^rg$")
_PRINTED_RANGE = re.compile(
    r"(?<![\d,])(?P<first>\d{1,9}+),(?P<plus>\+)?(?P<last>\d{1,9}+) ?p\b"
    r"|NR ?[>=]=? ?(?P<awk_first>\d{1,9}+) ?(?:&&|,) ?NR ?[<=]=? ?(?P<awk_last>\d{1,9})"
    r"|tail (?:-n ?)?\+(?P<start>\d{1,9}+)(?:[^|;\n]{0,200}+\| ?head -(?:n ?)?(?P<count>\d{1,9}))?"
    r"|head -(?:n ?)?(?P<end>\d{1,9}+)[^|;\n]{0,200}+\| ?tail -(?:n ?)?(?P<back>\d{1,9})"
)
_FIRST_LINE_KEY = re.compile(r"offset|start|(?:start|from|first)_?line\w*|line_?start", re.I)
_LAST_LINE_KEY = re.compile(r"end|(?:end|to|last)_?line\w*|line_?end", re.I)
_LAST_LINE = 10**9


class Request(NamedTuple):
    tool: str  # In lower case.
    command: str  # The start of its shell command, if it has one.
    steps: list[list[str]]  # The words of each simple command in that.
    read_paths: list[str]  # The files that it prints.
    search_terms: str | None  # None unless it is a search.
    ranges: list[tuple[int, int]]  # The first and last numbers of the lines that it prints.


def read_request(call: Call | None) -> Request:
    if call is None:
        return Request("", "", [], [], None, [])
    tool, command = call.name.lower(), command_of(call)[:_INSPECTED_CHARS]
    steps = shell_steps(command)
    paths, terms = [], []
    for program, *words in steps:
        operands = [word for word in words if word[:1] not in "-+" and not word.isdecimal()]
        if program.lower() in _READERS and not {">", ">>", "-i"} & {*words}:
            paths += operands[program in ("sed", "awk") :]
        elif program.lower() in _SEARCHERS or program.startswith("search_"):
            terms += operands[:1]
        elif program == "git" and operands[:1] == ["grep"]:
            terms += operands[1:2]
    if _SEARCHING_TOOL.search(tool) and not command:
        terms += [text for key, text in strings_in(call.arguments) if not _PATH_KEY.fullmatch(key)]
    elif _READING_TOOL.search(tool) or command == "view":
        paths += paths_of(call)
    ranges = [*map(_printed_range, _PRINTED_RANGE.finditer(command)), *argument_range(call)]
    return Request(tool, command, steps, paths, " ".join(terms) if terms else None, ranges)


def command_of(call: Call) -> str:
    for key in _COMMAND_KEYS:
        value = call.arguments.get(key)
        if isinstance(value, str):
            return value
        if isinstance(value, list) and value:
            words = [text for _, text in strings_in(value)] or [""]
            return words[-1] if file_name(words[0]) in _SHELLS else " ".join(words)
    return ""


def paths_of(call: Call) -> list[str]:
    return [text for key, text in strings_in(call.arguments) if _PATH_KEY.fullmatch(key)]


def file_name(path: str) -> str:
    return path.replace("\\", "/").rstrip("/").rpartition("/")[2]


def shell_steps(command: str) -> list[list[str]]:
    """The unquoted words of each simple command. Unlike `shlex`, it accepts unbalanced quotes."""
    steps: list[list[str]] = [[]]
    for word in _SHELL_WORD.findall(command):
        if word in ";|&()\n":
            steps.append([])
            continue
        word = _QUOTED.sub(_unquoted, word)
        step = steps[-1]
        if len(step) == 2 and step[0] in _SHELLS and step[1] in ("-c", "-lc"):
            steps[-1:] = [*shell_steps(word), []]
        elif step:
            step.append(word)
        elif word not in _LAUNCHERS and "=" not in word:
            step.append(file_name(word.lstrip("!")))
    return [step for step in steps if step]


def strings_in(value: Any) -> Iterator[tuple[str, str]]:
    """Each string in a call's arguments, with the key that it is under."""
    pending = [("", value)]
    while pending:
        key, value = pending.pop()
        if isinstance(value, str):
            yield key, value
        elif isinstance(value, list | tuple):
            pending += [(key, item) for item in reversed(value)]
        elif hasattr(value, "items"):
            pending += [(str(name), item) for name, item in value.items()][::-1]


def argument_range(call: Call) -> list[tuple[int, int]]:
    """The range of lines that a tool's own arguments give, if they give one."""
    first = last = count = None
    for key, value in call.arguments.items():
        numbers = [int(n) for n in re.findall(r"-?\d{1,9}", str(value)[:40])]
        if not numbers:
            continue
        if key in ("view_range", "line_range", "range", "lines") and len(numbers) == 2:
            return [(numbers[0], _LAST_LINE if numbers[1] == -1 else abs(numbers[1]))]
        if _FIRST_LINE_KEY.fullmatch(str(key)):
            first = max(numbers[0], 1)
        elif _LAST_LINE_KEY.fullmatch(str(key)):
            last = numbers[0]
        elif key in ("limit", "count", "num_lines"):
            count = numbers[0]
    if first is None:
        return []
    return [(first, last or (first + count - 1 if count else _LAST_LINE))]


def _unquoted(match: re.Match[str]) -> str:
    return match[1] or match[3] or _ESCAPED_IN_QUOTES.sub(r"\1", match[2] or "")


def _printed_range(match: re.Match[str]) -> tuple[int, int]:
    n = {key: int(text) for key, text in match.groupdict("").items() if text.isdecimal()}
    if "first" in n:
        return n["first"], n["last"] + (n["first"] if match["plus"] else 0)
    if "awk_first" in n:
        return n["awk_first"], n["awk_last"]
    if "start" in n:
        return n["start"], n["start"] + n.get("count", _LAST_LINE) - 1
    return max(n["end"] - n["back"] + 1, 1), n["end"]
