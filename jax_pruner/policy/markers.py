"""The line that stands in for dropped ones."""

import functools
import re

from jax_pruner.errors import PrunerError

PAPER, _PAPER_AT_END = "(filtered {n} lines)", "(filtered {n} lines: {first}-{last})"
_PART_OF_A_LINE = "(filtered {n} characters)"
_FIELD = re.compile(r"\{(\w*)\}")


def check(marker: str) -> None:
    if not marker.strip() or len(marker.splitlines()) > 1 or marker.endswith(("\n", "\r")):
        raise PrunerError("the marker must be one line of text")
    if unknown := sorted(set(_FIELD.findall(marker)) - {"n", "first", "last"}):
        raise PrunerError(
            f"the marker may hold {{n}}, {{first}} and {{last}}, not {{{unknown[0]}}}"
        )


def write(marker: str, start: int, stop: int, lines: list[str]) -> str:
    """The marker for `lines[start:stop]`, ended as the last of them is.

    They may be pieces of a long line. The marker then gets line breaks of its own.
    """
    last, count = lines[stop - 1], stop - start
    opens_inside = start > 0 and not lines[start - 1].endswith("\n")
    closes_inside = stop < len(lines) and not last.endswith("\n")
    if marker == PAPER and (opens_inside or closes_inside):
        marker, count = _PART_OF_A_LINE, sum(map(len, lines[start:stop]))
    elif marker == PAPER and stop == len(lines):
        marker = _PAPER_AT_END
    end = "\r\n" if last.endswith("\r\n") else "\n" * (last.endswith("\n") or closes_inside)
    counted = "\n" * opens_inside + marker.replace("{n}", str(count))
    return counted.replace("{first}", str(start + 1)).replace("{last}", str(stop)) + end


def is_in(text: str, marker: str) -> bool:
    """Whether a line of `text` is this marker, or the paper's."""
    return any(hint in text and line.search(text) for hint, line in _patterns(marker))


@functools.lru_cache
def _patterns(marker: str) -> list[tuple[str, re.Pattern[str]]]:
    """For each form, its longest fixed text, which is quick to look for, and the whole line."""
    forms = [_FIELD.split(form)[::2] for form in {marker, PAPER, _PAPER_AT_END, _PART_OF_A_LINE}]
    return [
        (max(fixed, key=len), re.compile("(?m)^" + r"\d+".join(map(re.escape, fixed)) + r"\r?$"))
        for fixed in forms
    ]
