"""What is kept whatever its score: errors, diffs, and outputs that the agent asked for again."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from jax_pruner.trajectories.model import Call, Message

REPEAT_TURNS = 5
_INSPECTED_CHARS = 300
_FRAME_LINES = 8  # A frame's source and carets take no more.

_COLOUR = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z]|\(B)")
_HUNK = re.compile(
    rf"^(?:{_COLOUR.pattern})*@@+ -\d+(?:,\d+)? (?:-\d+(?:,\d+)? )*\+\d+(?:,\d+)? @@", re.MULTILINE
)
_FRAME = re.compile(r'(\s*(?:\| +)?)File ".*", line \d+')
_STACK_ENTRY = re.compile(r"\s+at \S.*(?:\)|:\d+)$|\s*--> \S+:\d+|\s+\w+_test\.go:\d+: ")
# Only a stack entry after it tells this from a docstring's "ValueError: if it is empty".
_INDENTED_ERROR = re.compile(r"\s+[\w.]*(?:Error|Exception)\b")
_MESSAGE_FOLLOWS = re.compile(r"thread '.*:$")  # Rust's panics.
# What loggers, CI services and Docker put before a line.
_PREFIX = re.compile(
    r"^(?:\[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d[\d.,]*Z?\]?(?: -)?|#\d+ [\d.]+) "
)
# Anchored at the start of the line, so that source code which mentions an error does not match.
_ERROR = re.compile(
    r"""
    # Exceptions: Python, Java, JavaScript, Ruby, C#.
      (?:Uncaught\ |Unhandled\ exception\.\ )?(?:[\w$]+\.)*(?:[A-Z][\w$]*)?
        (?:Error|Exception|Exit|Interrupt|DoesNotExist|NotFound)(?:\ \[\w+\])?(?::|$)
    | \s+(?:[a-z]\w*\.)+[A-Z]\w*(?:Error|Exception|Failure)(?::\ |\ at\ )
    | \s+(?:Assertion|Type|Reference|Syntax|Range)Error(?:\ \[\w+\])?:\ (?:[Ee]xpect|Cannot|\S+\ is)
    | Traceback\ \(most\ recent\ call\ last\) | Exception\ in\ thread\b | Caused\ by:
    | \S+:\d+:in\ .*\(\w*Error\)$
    # Compilers, linkers and build tools.
    | \S+?(?::\d+(?::\d+)?|\(\d+,\d+\))(?::|\ -)\ (?:fatal\ )?error\b
    | \S+\.go:\d+:\d+:\ | \S+:\d+:\ \w*(?:Error|Exception)$ | \S+:\ .*undefined\ reference\ to\b
    | (?:[\w./-]+:\ )?(?:fatal\ error|error|fatal|panic)(?:\[\w+\]|\ TS\d+)?:[ ]
    | g?make(?:\[\d+\])?:\ \*\*\* | npm\ (?:ERR!|error\b) | CMake\ Error\b
    | (?:\[INFO\]\ )?BUILD\ FAIL(?:ED|URE) | thread\ '.*'.*\ panicked\ at\b
    # Logs and shells.
    | (?:[\w.]+\ -\ )?\[?(?:ERROR|FATAL|CRITICAL)(?:[\]:]|\ (?!\ *=))
    | [\w./-]+:\ .*(?:command\ not\ found|No\ such\ file\ or\ directory|Permission\ denied)$
    | [\w./-]*sh:\ (?:-c:\ )?(?:line\ )?\d+:\ | \s*ELIFECYCLE\b
    | Segmentation\ fault\b
    # Test runners: pytest, unittest, Go, Cargo, Jest, Mocha, TAP, JUnit, RSpec, GoogleTest, CTest.
    | E\ {2,}\S
    | \s+FAIL(?:ED)?:\ \w+[ ] | \s?FAIL(?:ED|URE|URES)?(?:[:!\t]|\ (?!\ *=)|$)
    | \S+::\S+\ (?:FAILED|ERROR)\b
    | _{3,}\ \S.*\ _{3,}$ | \s*---\ FAIL: | .*\ \.\.\.\ (?:FAIL|FAILED|ERROR)$
    | test\ result:\ FAILED | \s*[●✕✖✗]\ (?!Console) | \s*not\ ok\ \d | \[\ +FAILED\ +\]
    | [=\s]*(?:Tests?(?:\ Suites|\ Files)?:?\s+)?(?:\d+\ \w+,\ )*[1-9]\d*[ ]
        (?:failed|failing|failures?|errors?)\b
    | (?:\[\w+\]\ )?Tests\ run:\ \d+,.*(?:Failures|Errors):\ [1-9]
    | =+\ tests\ finished:.*\ [1-9]\d*\ (?:failed|exceptions?) | .*\ \[FAIL\]$
    | \d+%\ tests\ passed,\ [1-9] | \d+\ tests\ completed,\ [1-9]
    """,
    re.VERBOSE,
)


def holds_diff(text: str) -> bool:
    """A diff with a line missing no longer applies."""
    return "@@ -" in text and _HUNK.search(text) is not None


def repeated_outputs(messages: Sequence[Message]) -> set[int]:
    """Outputs that repeat a recent one for the same call: the agent wanted what was cut."""
    recent: dict[str, list[tuple[int, Call | None]]] = {}
    repeated, turn = set(), 0
    for index, message in enumerate(messages):
        turn += message.role == "assistant"
        if message.role == "tool":
            seen = [
                (t, call) for t, call in recent.get(message.text, ()) if turn - t <= REPEAT_TURNS
            ]
            others = [(t, call) for t, call in seen if call != message.call]
            if len(others) < len(seen):
                repeated.add(index)
            recent[message.text] = [*others, (turn, message.call)]
    return repeated


def error_lines(lines: Sequence[str]) -> Bool[np.ndarray, "N"]:
    """Errors and failure summaries, each with the stack frame nearest to it."""
    plain = [_COLOUR.sub("", line[:_INSPECTED_CHARS]).rstrip() for line in lines]
    plain = [_PREFIX.sub("", line) for line in plain]
    protected = np.zeros(len(lines), bool)
    frame, indent = None, 0  # The latest Python frame, while the lines under it last.
    for index, (line, following) in enumerate(itertools.pairwise([*plain, ""])):
        if match := _FRAME.match(line):
            frame, indent = index, len(match[1])
            continue
        if frame is not None and index - frame > _FRAME_LINES:
            frame = None
        if frame is not None and line[: max(indent, 1)].strip(" |"):
            protected[frame : index + 1] = True  # Whatever follows a traceback is its exception.
            frame = None
        elif _is_error(line, following):
            goes_on = _STACK_ENTRY.match(following) or _MESSAGE_FOLLOWS.match(line)
            protected[index : index + 1 + bool(goes_on)] = True
    if frame is not None:  # The traceback was cut short.
        protected[frame:] = True
    return protected


def _is_error(line: str, following: str) -> bool:
    if any(map(_ERROR.match, line.split("\r"))):  # It may have overwritten a progress bar.
        return True
    return bool(_INDENTED_ERROR.match(line) and _STACK_ENTRY.match(following))
