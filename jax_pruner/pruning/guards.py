"""What is kept whatever its score: errors, diffs, and outputs that the agent asked for again."""

import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from jax_pruner.trajectories.model import Message

REPEAT_TURNS = 5
_INSPECTED_CHARS = 300

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_HUNK = re.compile(
    rf"^(?:{_COLOUR.pattern})*@@+ -\d+(?:,\d+)? (?:-\d+(?:,\d+)? )*\+\d+(?:,\d+)? @@", re.MULTILINE
)
_FRAME = re.compile(r'\s*(?:\| +)?File ".*", line \d+')
_STACK_ENTRY = re.compile(r"\s+at \S.*(?:\)|:\d+)$|\s*--> \S+:\d+")
_LOG_PREFIX = r"(?:\[?\d{4}-\d\d-\d\d[T ][\d:.,]+Z?\]?[ -]+|\[?\d\d:\d\d:\d\d[\d.,]*\]?[ -]+)"
# Anchored at the start of the line, so that source code which mentions an error does not match.
_ERROR = re.compile(
    rf"""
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
    | {_LOG_PREFIX}?(?:[\w.]+\ -\ )?\[?(?:ERROR|FATAL|CRITICAL)(?:[\]:]|\ (?!\ *=))
    | [\w./-]+:\ .*(?:command\ not\ found|No\ such\ file\ or\ directory|Permission\ denied)$
    | Segmentation\ fault\b
    # Test runners: pytest, unittest, Go, Cargo, Jest, Mocha, TAP, JUnit, RSpec, GoogleTest, CTest.
    | E\ {{2,}}\S | \s?FAIL(?:ED|URE|URES)?(?:[:!\t]|\ (?!\ *=)|$) | \S+::\S+\ (?:FAILED|ERROR)\b
    | _{{3,}}\ \S.*\ _{{3,}}$ | \s*---\ FAIL: | .*\ \.\.\.\ (?:FAIL|FAILED|ERROR)$
    | test\ result:\ FAILED | \s*[●✕✖✗]\ (?!Console) | \s*not\ ok\ \d | \[\ +FAILED\ +\]
    | [=\s]*(?:Tests?(?:\ Suites|\ Files)?:?\s+)?(?:\d+\ \w+,\ )*[1-9]\d*[ ]
        (?:failed|failing|failures?|errors?)\b
    | (?:\[\w+\]\ )?Tests\ run:\ \d+,.*(?:Failures|Errors):\ [1-9]
    | \d+%\ tests\ passed,\ [1-9] | \d+\ tests\ completed,\ [1-9]
    """,
    re.VERBOSE,
)


def holds_diff(text: str) -> bool:
    """A diff with a line missing no longer applies."""
    return "@@ -" in text and _HUNK.search(text) is not None


def repeated_outputs(messages: Sequence[Message]) -> set[int]:
    """Outputs that repeat a recent one for the same call: the agent wanted what was cut."""
    last_seen: dict[tuple[str, str], int] = {}
    repeated, turn = set(), 0
    for index, message in enumerate(messages):
        turn += message.role == "assistant"
        if message.role == "tool":
            key = (str(message.call), message.text)
            if key in last_seen and turn - last_seen[key] <= REPEAT_TURNS:
                repeated.add(index)
            last_seen[key] = turn
    return repeated


def error_lines(lines: Sequence[str]) -> Bool[np.ndarray, "N"]:
    """Errors and failure summaries, each with the stack frame nearest to it."""
    plain = [_COLOUR.sub("", line[:_INSPECTED_CHARS]).rstrip() for line in lines]
    protected = np.zeros(len(lines), bool)
    frame = None  # The latest Python frame, while its indented lines last.
    for index, line in enumerate(plain):
        if _FRAME.match(line):
            frame = index
        elif frame is not None and not line.startswith(" "):
            protected[frame : index + 1] = True  # Whatever follows a traceback is its exception.
            frame = None
        elif _ERROR.match(line):
            has_place = index + 1 < len(plain) and _STACK_ENTRY.match(plain[index + 1])
            protected[index : index + 1 + bool(has_place)] = True
    return protected
