"""Shortens a tool output for the backbone, line for line, by leaving out what tells it little.

Stored heads and features depend on the exact result, so a change here is a new format version.
"""

import re

from jax_pruner.lines import split_lines

_LINE_CHARS = 120
_INSPECTED_CHARS = 600
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_TIMESTAMP = re.compile(r"\[?(?:\d{4}[-/]\d\d[-/]\d\d[T ])?\d\d:\d\d:\d\d[\d.,]*Z?\]? ")
_LINE_NUMBER = re.compile(r" {0,9}\d{1,9}(?:[\t|→]|[:-](?!\d))| {1,9}\d{1,9}$")
_SEARCH_HIT = re.compile(r"([\w./@+-]{1,200}?\.\w{1,8})([:-])\d{1,9}\2")
_FOLDER = re.compile(r"[\w./@+-]{1,200}/")
_RUNS = re.compile(r"(?<=\S)([ \t])[ \t]+|(\d{3})\d+|(([^\w\s])\4\4)\4+|([0-9a-f]{4})[0-9a-f]{8,}")


def squeeze(text: str) -> str:
    """Drops line numbers, timestamps, repeated paths, long runs and the ends of long lines."""
    squeezed, last_path = [], ""
    for whole in split_lines(text):
        # A progress bar redraws its line, and only the last drawing is seen.
        line = _COLOUR.sub("", whole.rstrip().rpartition("\r")[2][:_INSPECTED_CHARS])
        if prefix := _TIMESTAMP.match(line) or _LINE_NUMBER.match(line):
            line = line[prefix.end() :]
        elif hit := _SEARCH_HIT.match(line):
            line = f"{hit[1] * (hit[1] != last_path)}{hit[2]}{line[hit.end() :]}"
            last_path = hit[1]
        elif folder := _FOLDER.match(line):
            line = line[folder.end() - 1 :] if folder[0] == last_path else line
            last_path = folder[0]
        squeezed.append(_RUNS.sub(r"\1\2\3\5", line)[:_LINE_CHARS] + "\n")
    return "".join(squeezed)
