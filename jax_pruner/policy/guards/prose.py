"""Recognises running text. Heads learn from code and logs, and judge a document's lines badly."""

import re

from jax_pruner.policy.guards.calls import Request
from jax_pruner.policy.guards.listings import read_listing

WHOLE_PROSE_CHARS = 20_000
_MANUALS = {"man", "info", "perldoc", "pydoc"}
_PROSE_SHARE = 0.6  # Of the characters.
_LETTER_SHARE = 0.85
_SAMPLED_LINES = 400
_MAX_PARAGRAPH_LINES = 20
_NOT_A_LETTER = re.compile(r"[^\w\s,.'’\"()、。，-]|[\d_]")  # noqa: RUF001
# Six words in a row, or a run of a script that has no spaces.
_SENTENCE = re.compile(r"(?:[^\W\d]{1,30}+[,.]? ){5}[^\W\d]|[\u0e00-\u0e7f\u3040-\u9fff]{8}")
_STOP = re.compile(r"[.?!](?:\s|$)|[。？！]")  # noqa: RUF001


def is_document(text: str, request: Request) -> bool:
    asks_for_manual = any(step[0] in _MANUALS or "--help" in step for step in request.steps)
    return asks_for_manual or is_prose(text)


def is_prose(text: str) -> bool:
    """Whether most of it is sentences. A log may be wordy too, but its lines start alike."""
    codes = [code[:2000] for code in read_listing(text).codes[:_SAMPLED_LINES] if code]
    wordy = [
        code
        for code in codes
        if len(_NOT_A_LETTER.findall(code)) <= (1 - _LETTER_SHARE) * len(code)
        and _SENTENCE.search(code)
    ]
    return (
        sum(map(len, wordy)) > _PROSE_SHARE * sum(map(len, codes))
        and len({code[:6] for code in wordy}) > len(wordy) / 2
        and sum(len(_STOP.findall(code)) for code in wordy) >= len(wordy) / 10
    )


def paragraph_around(text: str, line: int) -> range:
    codes, first, last = read_listing(text).codes, line, line
    while first and codes[first - 1] and line - first < _MAX_PARAGRAPH_LINES:
        first -= 1
    while last + 1 < len(codes) and codes[last + 1] and last - line < _MAX_PARAGRAPH_LINES:
        last += 1
    return range(first, last + 1)
