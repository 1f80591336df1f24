"""Works out which lines another pruner kept, from the trajectories that it wrote."""

import collections
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool
from rapidfuzz.distance import LCSseq

from jax_pruner.errors import PrunerError
from jax_pruner.evaluation.sample import Outcome, Sample
from jax_pruner.lines import split_lines
from jax_pruner.trajectories import Trajectory, read_trajectory
from jax_pruner.trajectories.files import read_rows

MAX_WORDS = 100_000  # In one output. Aligning takes a bit for each pair.
_MARKER = re.compile(r"\(filtered (\d{1,7}) lines?(?:: \d+-\d+)?\)")
_WORD = re.compile(r"\w+|\S")
_LABELS = ("kept_lines", "kept_frags")


def read_texts(path: str, trajectories: Sequence[Trajectory]) -> list[str]:
    """What became of each labelled output. Trajectories are matched by their other messages."""
    rewritten = collections.defaultdict[str, collections.deque[list[str]]](collections.deque)
    for _, trajectory, errors, _, _ in read_rows(path, _read_unlabelled):
        if errors:
            raise PrunerError(errors[0])
        if trajectory is not None:
            rewritten[_frame(trajectory)].append([o.text for o in trajectory.outputs.values()])
    texts = []
    for number, trajectory in enumerate(trajectories, 1):
        name = f"labelled trajectory {trajectory.task_id or number!r}"
        if not (copies := rewritten[_frame(trajectory)]):
            raise PrunerError(f"{path} lacks {name}, or changes more than its tool outputs")
        if len(outputs := copies.popleft()) != (count := len(trajectory.outputs)):
            raise PrunerError(f"{path} has {len(outputs)} tool outputs for the {count} of {name}")
        by_index = dict(zip(trajectory.outputs, outputs, strict=True))
        texts += [by_index[index] for index in trajectory.labelled]
    return texts


def outcomes(sample: Sample, texts: Sequence[str]) -> list[Outcome]:
    return [
        Outcome(surviving_lines(output.text, text), sample.tokenizer.count([text]))
        for output, text in zip(sample.outputs, texts, strict=True)
    ]


def surviving_lines(original: str, pruned: str) -> Bool[np.ndarray, "N"]:
    """A line survives if it stands there whole, or if more than half of its words do, in order."""
    old, new = ([line.strip() for line in split_lines(text)] for text in (original, pruned))
    if (kept := _by_markers(old, new)) is not None:
        return kept
    new = [line for line in new if not _MARKER.fullmatch(line)]
    kept, explained = _common(old, new)
    words = [
        () if is_kept else _WORD.findall(line) for line, is_kept in zip(old, kept, strict=True)
    ]
    rest = [
        w
        for line, done in zip(new, explained, strict=True)
        if not done
        for w in _WORD.findall(line)
    ]
    found, _ = _common([word for line in words for word in line], rest)
    sizes = np.array([len(line) for line in words])
    votes = np.bincount(np.repeat(np.arange(len(old)), sizes), found, len(old))
    return kept | (2 * votes > sizes)


def _by_markers(old: list[str], new: list[str]) -> Bool[np.ndarray, "N"] | None:
    """Markers that count their lines tell equal lines apart."""
    kept, at = np.zeros(len(old), bool), 0
    for line in new:
        if old[at : at + 1] == [line]:
            kept[at], at = True, at + 1
        elif marker := _MARKER.fullmatch(line):
            at += int(marker[1])
        else:
            return None
    return kept if at == len(old) else None


def _common(old: list[str], new: list[str]) -> tuple[Bool[np.ndarray, "N"], Bool[np.ndarray, "M"]]:
    """The items of each that are in a longest common subsequence."""
    if len(old) * len(new) > MAX_WORDS**2:
        raise PrunerError(f"an output of over {MAX_WORDS:,} words is too long to align")
    in_old, in_new = np.zeros(len(old), bool), np.zeros(len(new), bool)
    for a, b, size in LCSseq.editops(old, new).as_matching_blocks():
        in_old[a : a + size] = in_new[b : b + size] = True
    return in_old, in_new


def _frame(trajectory: Trajectory) -> str:
    return Trajectory(tuple(m for m in trajectory.messages if m.role != "tool")).digest


def _read_unlabelled(document: Any) -> Trajectory:
    """Labels that were copied along no longer fit the text."""

    def stripped(value: Any, depth: int) -> Any:
        if depth and isinstance(value, dict):
            return {k: stripped(v, depth - 1) for k, v in value.items() if k not in _LABELS}
        return (
            [stripped(v, depth - 1) for v in value] if depth and isinstance(value, list) else value
        )

    return read_trajectory(stripped(document, 5))
