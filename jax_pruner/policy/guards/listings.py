"""Separates the text of each line from the path and line number that a tool put before it."""

import functools
import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

FILE_NAME = re.compile(r"(?<![\w-])[\w-]{1,200}+\.[A-Za-z]\w{0,5}\b")
# Colours, cursor movements, links and Buildkite's timestamps.
_ESCAPE_CODE = re.compile(
    r"\x1b(?:\[[0-9;?]*+[A-Za-z]|\(B|[\]_][^\x07\x1b\n]{0,300}+(?:\x07|\x1b\\))"
)
# What cat -n, grep -n and editors put before a line.
_NUMBER = re.compile(
    r"""(?: [ \t>]*+L?(?P<number>\d{1,9}+)(?P<separator>\ ?[|│]|[\t :→-]|$)
          | (?P<hit>[^\s:]{1,300}+):(?P<hit_number>\d{1,9}+):
          | (?P<near>[^\s:]{1,300}?\.\w{1,8}+)-(?P<near_number>\d{1,9}+)- )""",
    re.VERBOSE,
)
_NUMBERED_SHARE = 0.6
_REST_OF_TIME = re.compile(r"\d\d:\d\d")


class Listing(NamedTuple):
    """One entry for each line of an output."""

    lines: list[str]  # Without colour codes or trailing space.
    codes: list[str]  # Also without a path, a line number or indentation.
    indents: list[int]
    numbers: list[int]  # As the tool printed them; 0 for none.
    paths: list[str]  # Empty unless the line is a search hit.


def uncoloured(text: str) -> str:
    return _ESCAPE_CODE.sub("", text) if "\x1b" in text else text


def lines_holding(text: str, words: Iterable[str]) -> list[int]:
    """The lines that hold any of the lower-case words, found without a look at each line."""
    text, ends = uncoloured(text).lower() + "\n", set()
    for word in words:
        at = text.find(word)
        while at >= 0:
            ends.add(end := text.index("\n", at))
            at = text.find(word, end)
    spans = itertools.pairwise([0, *sorted(ends)])
    return list(itertools.accumulate(text.count("\n", start, end) for start, end in spans))


def unnumbered(line: str) -> tuple[int, str]:
    """The line's number, or 0, and its text without indentation."""
    match = _NUMBER.match(line)
    return (_number(match), line[match.end() :].strip()) if match else (0, line.strip())


@functools.lru_cache(maxsize=32)
def read_listing(text: str) -> Listing:
    """Several rules read each output, so the result is shared and must not be changed."""
    lines = [line.rstrip() for line in uncoloured(text).split("\n")]
    if text[-1:] in ("", "\n"):
        lines.pop()
    matches = list(map(_NUMBER.match, lines))
    found = [-2, *(_number(match) if match else -2 for match in matches), -2]
    # In a table, a few ids in a row may happen to count up.
    counted = sum(b == a + 1 for a, b in itertools.pairwise(found))
    if counted < _NUMBERED_SHARE * (len(lines) - 3):
        matches = [None if m and m["separator"] in (" ", " |") else m for m in matches]
    listing = Listing(lines, [], [], [0] * len(lines), [""] * len(lines))
    for index, (line, match) in enumerate(zip(lines, matches, strict=True)):
        if match:
            before, number, after = found[index : index + 3]
            # A number that could be data counts only if its neighbour continues the count.
            if number == before + 1 or number == after - 1 or _is_hit(match):
                listing.numbers[index] = number
                listing.paths[index] = match["hit"] or match["near"] or ""
                line = line[match.end() :]
        code = line.lstrip()
        indent = len(line) - len(code)
        listing.codes.append(code)
        listing.indents.append(indent + 3 * line.count("\t", 0, indent))
    return listing


def _number(match: re.Match[str]) -> int:
    return int(match["number"] or match["hit_number"] or match["near_number"])


def _is_hit(match: re.Match[str]) -> bool:
    if match["hit"]:
        return not match["hit"][-2:].isdecimal() or "." in match["hit"]
    if match.start("number") != 0 or match["separator"] != ":":
        return False
    return not _REST_OF_TIME.match(match.string, match.end())
