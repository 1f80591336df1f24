"""Splits a long one-line JSON value into pieces that can be scored and dropped like lines."""

import json
import re

from jax_pruner.lines import count_lines, split_lines

LONG_JSON_CHARS = 2000
_MAX_LINES = 7
_MAX_DEPTH = 64
_LARGE_CHARS = 600  # A larger array or object is split into its elements.
_SMALL_CHARS = 80  # Smaller elements of an array share a piece.
_MAX_LABEL_CHARS = 200  # Text such as "Result: " may come before the value.
_OPENING = re.compile(r'\{\s*+"|\[\s*+(?:[\[{"\d-]|true|false|null)')
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{}]|,\s*+')
# Numbers stay text, since Python refuses to convert very long integers.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)


def split_points(text: str) -> list[int]:
    """The offsets, in order, at which an output of a few lines gets virtual line breaks."""
    if len(text) < LONG_JSON_CHARS or count_lines(text) > _MAX_LINES:
        return []
    points, offset = [], 0
    for line in split_lines(text):
        if span := long_json_span(line):
            points += [offset + point for point in _points_in(line, *span)]
        offset += len(line)
    return points


def long_json_span(line: str) -> tuple[int, int] | None:
    """Where a long, valid array or object starts and stops in the line."""
    opening = len(line) >= LONG_JSON_CHARS and _OPENING.search(line, 0, _MAX_LABEL_CHARS)
    if not opening:
        return None
    try:
        stop = _DECODER.raw_decode(line, opening.start())[1]
    except (ValueError, RecursionError):
        return None
    return (opening.start(), stop) if stop - opening.start() >= LONG_JSON_CHARS else None


def _points_in(line: str, start: int, stop: int) -> list[int]:
    points = {start} if line[:start].strip() else set()
    # For each open bracket: its offset, then the offset of each element after its first.
    brackets: list[list[int]] = []
    for token in _TOKEN.finditer(line, start, stop):
        character = line[token.start()]
        if character in "[{":
            brackets.append([token.start()])
            if len(brackets) > _MAX_DEPTH:
                return []
        elif character == ",":
            brackets[-1].append(token.end())
        elif character in "]}":
            opening, *elements = brackets.pop()
            if token.end() - opening > _LARGE_CHARS and line[opening + 1 : token.start()].strip():
                points.update(_piece_starts(line, opening, elements, token.start()))
    return sorted(points)


def _piece_starts(line: str, opening: int, elements: list[int], closing: int) -> list[int]:
    starts = [opening + 1]
    for start, stop in zip(elements, [*elements[1:], closing], strict=False):
        is_small = stop - start < _SMALL_CHARS and start - starts[-1] < _SMALL_CHARS
        if not is_small or line[opening] == "{" or line[start] == "{":
            starts.append(start)
    return [*starts, closing]
