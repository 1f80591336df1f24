"""What a line is: it ends at LF and nowhere else, and a final LF starts no new one."""

import io
import itertools
from collections.abc import Iterable
from typing import Self

import numpy as np
from jaxtyping import Int


def split_lines(text: str) -> list[str]:
    """The lines with their ends, so that joining them gives `text` back."""
    return io.StringIO(text, newline="\n").readlines()


def count_lines(text: str) -> int:
    return text.count("\n") + (text[-1:] not in ("", "\n"))


def lines_at(text: str, offsets: Int[np.ndarray, "T"]) -> Int[np.ndarray, "T"]:
    """The line, from 0, of each character offset. One before the text counts as its first."""
    return np.searchsorted(line_starts(text)[1:], offsets, side="right").astype(np.int32)


class Unfolded(str):
    """A text with line breaks added, so that the pieces of a long line are judged like lines."""

    pieces: list[str]  # Joined, they give the original.

    @classmethod
    def at(cls, text: str, offsets: Iterable[int]) -> Self:
        edges = sorted({*offsets, *line_starts(text).tolist(), len(text)})
        pieces = [text[start:stop] for start, stop in itertools.pairwise(edges)]
        ended = (piece.removesuffix("\n") + "\n" for piece in pieces[:-1])
        unfolded = cls("".join([*ended, *pieces[-1:]]))
        unfolded.pieces = pieces
        return unfolded


def original(text: str) -> str:
    return "".join(text.pieces) if isinstance(text, Unfolded) else text


def original_lines(text: str) -> list[str]:
    """The part of the original that each line stands for."""
    return text.pieces if isinstance(text, Unfolded) else split_lines(text)


def line_starts(text: str) -> Int[np.ndarray, "N"]:
    """Where each line starts in the original."""
    return np.cumsum([0, *map(len, original_lines(text))])[:-1]
