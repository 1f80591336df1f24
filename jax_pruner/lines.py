"""What a line is: it ends at LF and nowhere else, and a final LF starts no new one."""

import io

import numpy as np
from jaxtyping import Int


def split_lines(text: str) -> list[str]:
    """The lines with their ends, so that joining them gives `text` back."""
    return io.StringIO(text, newline="\n").readlines()


def count_lines(text: str) -> int:
    return text.count("\n") + (text[-1:] not in ("", "\n"))


def lines_at(text: str, offsets: Int[np.ndarray, "T"]) -> Int[np.ndarray, "T"]:
    """The line, from 0, of each character offset. One before the text counts as its first."""
    ends = np.cumsum([len(line) for line in split_lines(text)])
    return np.searchsorted(ends[:-1], offsets, side="right").astype(np.int32)
