"""Finds errors and warnings, and the lines that make a failure usable."""

import collections
import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool

from jax_pruner.policy.guards import failure_patterns as patterns
from jax_pruner.policy.guards.listings import lines_holding
from jax_pruner.policy.guards.log_prefixes import TIMESTAMP, readings

MAX_ERRORS = 100
MAX_WARNINGS = 20
_FRAME_LINES = 8  # A frame's source and carets take no more.
_DETAIL_REACH = 80  # How far below a failure its details may lie.
_MAX_DETAILS = 30
_CARET_REACH = 5
_HEADING_REACH = 2000
_LEVEL_CHARS = 160
_NUMBERS = re.compile(r"\b[0-9a-f]{8,}\b|\d+")
_LINT_LINE = re.compile(r"\s++\d++:\d++\s")
_GO_TEST_LOG = re.compile(r"\s++\w+_test\.go:\d+: ")


class _Log:
    """Removes prefixes only from the lines that are looked at, since most never are."""

    def __init__(self, lines: Sequence[str]) -> None:
        self.lines = lines
        self.text = "\n".join([line.removesuffix("\n") for line in lines])
        self._readings: dict[int, list[str]] = {}

    def readings(self, index: int) -> list[str]:
        if index not in self._readings:
            inside = 0 <= index < len(self.lines)
            self._readings[index] = readings(self.lines[index]) if inside else [""]
        return self._readings[index]

    def plain(self, index: int) -> str:
        return self.readings(index)[-1]

    def matches(self, pattern: re.Pattern[str], index: int) -> bool:
        return any(map(pattern.match, self.readings(index)))

    def level(self, index: int) -> str | None:
        """The name of the group in `LEVEL` that a timestamped line matches."""
        for reading in self.readings(index):
            if TIMESTAMP.match(reading) and len(reading) > len(self.plain(index)):
                # A CI service stamps every line, so a level counts only near the line's start.
                match = patterns.LEVEL.search(reading, 0, _LEVEL_CHARS)
                if match and not re.search(r"""[=("']\S*$""", reading[: match.start()][-20:]):
                    return match.lastgroup
        return None


def error_lines(lines: Sequence[str]) -> Bool[np.ndarray, "N"]:
    """Errors and failure summaries, each with its test's name, its details and its location."""
    log, kept = _Log(lines), np.zeros(len(lines), bool)
    candidates = lines_holding(log.text, patterns.ERROR_WORDS)
    errors = {index for index in candidates if _is_error(log, index)}
    arrows = (index for index in candidates if "--> " in lines[index])
    errors.update(index - 1 for index in arrows if log.matches(patterns.LINT_RULE, index - 1))
    tracebacks = dict(_tracebacks(log, candidates))
    listed = min((i for i in errors if log.matches(patterns.FAILURE_LIST, i)), default=len(lines))
    for index in range(listed, len(lines)):
        if ") " in lines[index] and log.matches(patterns.NUMBERED_FAILURE, index):
            errors.add(index)
    for index in _within_limit(log, sorted(errors | tracebacks.keys()), MAX_ERRORS):
        kept[[index, *tracebacks.get(index, ()), *_details(log, index)]] = True
    return kept


def failing_commands(lines: Sequence[str], errors: Bool[np.ndarray, "N"]) -> list[int]:
    """For each error, the last command or step that the log announced before it."""
    log = _Log(lines)
    candidates = lines_holding(log.text, patterns.COMMAND_WORDS)
    commands = [i for i in candidates if not errors[i] and log.matches(patterns.COMMAND, i)]
    latest = np.searchsorted(commands, np.flatnonzero(errors)) - 1
    return [commands[place] for place in np.unique(latest[latest >= 0])]


def warning_lines(lines: Sequence[str]) -> Bool[np.ndarray, "N"]:
    log, kept = _Log(lines), np.zeros(len(lines), bool)
    warnings = [
        index
        for index in lines_holding(log.text, patterns.WARNING_WORDS)
        if log.matches(patterns.WARNING, index) or log.level(index) == "warning"
    ]
    # The agent cannot mend a library's warnings, and needs no warning twice.
    distinct = {log.plain(i): i for i in warnings if not patterns.LIBRARY.search(log.plain(i))}
    warnings = [
        i for i in warnings if _LINT_LINE.match(log.plain(i)) or distinct.get(log.plain(i)) == i
    ]
    for index in _within_limit(log, warnings, MAX_WARNINGS):
        kept[[index, *_file_heading(log, index)]] = True
        if log.matches(patterns.STACK_ENTRY, index + 1):
            kept[index + 1] = True
    return kept


def _is_error(log: _Log, index: int) -> bool:
    if log.matches(patterns.ERROR, index) or log.matches(patterns.REPORT, index):
        return True
    if patterns.INDENTED_ERROR.match(log.plain(index)):
        return log.matches(patterns.STACK_ENTRY, index + 1)
    return len(log.readings(index)) > 1 and log.level(index) in ("error", "tabbed")


def _within_limit(log: _Log, found: list[int], limit: int) -> list[int]:
    """Of too many messages, the first and last few of each wording, rare wordings first."""
    if len(found) <= limit:
        return found
    alike = collections.defaultdict(list)
    for index in found:
        alike[_NUMBERS.sub("0", log.plain(index))].append(index)
    # Messages that differ in a path or a name still tend to end alike.
    endings = collections.Counter(wording[-20:] for wording in alike)
    chosen = dict.fromkeys([*found[: limit // 5], *found[-(limit // 5) :]])
    for wording in sorted(alike, key=lambda wording: endings[wording[-20:]]):
        if len(chosen) >= limit:
            break
        chosen |= dict.fromkeys([alike[wording][0], alike[wording][-1]])
    return list(chosen)[:limit]


def _tracebacks(log: _Log, candidates: list[int]) -> Iterator[tuple[int, list[int]]]:
    """Each Python exception, with its last frame and its last frame outside libraries."""
    own: list[int] = []
    for frame in candidates:
        if not (match := patterns.PYTHON_FRAME.match(log.plain(frame))):
            continue
        if not patterns.LIBRARY.search(match.string):
            own = [frame, frame + 1]
        for index in range(frame + 1, frame + 1 + _FRAME_LINES):
            line = log.plain(index)
            if patterns.PYTHON_FRAME.match(line):
                break
            # Whatever follows a traceback is its exception, unless it was cut short.
            if index == len(log.lines) or line[: max(len(match[1]), 1)].strip(" |"):
                last = min(index, len(log.lines) - 1)
                yield last, [*(i for i in own if i < frame), *range(frame, last)]
                own = []
                break


def _details(log: _Log, error: int) -> Iterator[int]:
    yield from _file_heading(log, error)
    below = range(error + 1, min(error + 1 + _DETAIL_REACH, len(log.lines)))
    if log.matches(patterns.REPORT, error):
        report = itertools.takewhile(
            lambda i: not log.matches(patterns.EMPTY_REPORT_LINE, i), below
        )
        yield from itertools.islice(report, _MAX_DETAILS)
    if log.matches(patterns.MESSAGE_FOLLOWS, error):
        yield from itertools.islice((i for i in below[:3] if log.plain(i)), 1)
    for index in below[:_CARET_REACH]:
        if log.matches(patterns.CARET, index):
            yield from range(error + 1, index + 1)
        elif not log.plain(index) and index > error + 1:
            break
    if patterns.CARET.match(log.plain(error - 2)) and error >= 4:  # Node.js puts it above.
        yield from range(error - 4, error - 1)
    if log.matches(patterns.TEST_FAILURE, error):
        yield from itertools.islice(_assertion(log, below), _MAX_DETAILS)
    else:
        yield from _stack(log, below)
    if log.matches(patterns.PLACE_FOLLOWS, error):
        places = (i for i in below if log.matches(patterns.PLACE, i))
        yield from itertools.islice(
            (i for i in places if not patterns.LIBRARY.search(log.plain(i))), 1
        )
    if log.plain(error).startswith("E  "):  # Pytest marks the statement that failed.
        above = range(error - 1, error - 1 - _CARET_REACH, -1)
        yield from (index for index in above if log.plain(index).startswith(">  "))
    if "--- FAIL" in log.lines[error]:  # With -v, Go prints a test's messages before its result.
        for index in range(error - 1, max(error - _MAX_DETAILS, -1), -1):
            if not log.plain(index).startswith(("    ", "\t")):
                break
            if _GO_TEST_LOG.match(log.plain(index)) or log.matches(
                patterns.ASSERTION_DETAIL, index
            ):
                yield index


def _assertion(log: _Log, below: range) -> Iterator[int]:
    """Both sides of a failed comparison, down to the place where it was made."""
    latest = below.start
    for index in below:
        line = log.plain(index)
        if patterns.PASSED.match(line) or index - latest > _MAX_DETAILS // 2:
            return
        if _GO_TEST_LOG.match(line) or log.matches(patterns.ASSERTION_DETAIL, index):
            yield (latest := index)
            if line.endswith(":") and index + 1 in below:
                yield index + 1
        elif patterns.STACK_ENTRY.match(line):
            yield from _stack(log, range(index, below.stop))
            return


def _stack(log: _Log, below: range) -> Iterator[int]:
    """The stack's first entry, and its first entry outside libraries."""
    for index in below:
        if not log.matches(patterns.STACK_ENTRY, index):
            return
        is_own = not patterns.LIBRARY.search(log.plain(index))
        if is_own or index == below.start:
            yield index
        if is_own:
            return


def _file_heading(log: _Log, message: int) -> Iterator[int]:
    if _LINT_LINE.match(log.plain(message)):
        above = range(message - 1, max(message - _HEADING_REACH, -1), -1)
        yield from itertools.islice((i for i in above if log.plain(i)[:1].strip()), 1)
