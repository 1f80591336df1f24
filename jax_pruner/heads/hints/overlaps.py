"""The `line` head's hints: the words that a line shares with the chat before it, and its form."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from jax_pruner.heads.hints import Hints
from jax_pruner.lines import count_lines
from jax_pruner.trajectories.model import Message

Column = Float[np.ndarray, "N"]

_SOURCES = ("task", "call", "this turn", "earlier turns", "earlier outputs")

# Both patterns also find line ends, so that one scan places every term.
_WORD = re.compile(r"[A-Za-z_]\w{2,}|\n", re.ASCII)
# The first letters of each part of a name: `parseHeaders` gives `parse` and `header`.
_STEM = re.compile(r"([A-Z]?[a-z]{3,6}|[A-Z]{3,6}|\n)(?:(?<=[a-z])[a-z]+|(?<=[A-Z])[A-Z]+)?")
_LINE_NUMBER = re.compile(r"^[ \t]{0,9}(?:[\w./-]{1,200}[:-])?\d{1,9}[\t :|→-]", re.MULTILINE)


class OverlapHints(Hints):
    # Four for each vocabulary and source, and the line's form.
    COUNT = PAST_COUNT = 2 * 4 * len(_SOURCES) + 11

    def __init__(self, chat: Sequence[Message] = ()) -> None:
        self._vocabularies, self._history = (_Mentions(), _Mentions()), _History()
        self._scan = functools.lru_cache(maxsize=1)(_scan)  # An output is described, then added.

    def describe(self, output: Message) -> Float[np.ndarray, "N C"]:
        (terms, lines), count = self._scan(output.text, True), count_lines(output.text)
        columns, in_call = list[Column](), _terms(str(output.call or ""))
        for mentions, found, called in zip(self._vocabularies, terms, in_call, strict=True):
            columns += mentions.overlaps(found, called, count)
        return np.stack([*columns, *self._history.form(lines[:count])], axis=1, dtype=np.float32)

    def add(self, message: Message, part: str) -> None:
        if message.role != "system":
            text = "\n".join([message.text, *map(str, message.calls)])
            terms, lines = self._scan(text, message.role == "tool")
            self._history.add(message, lines)
            source = "this turn" if message.role == "assistant" else part and "task"
            for mentions, found in zip(self._vocabularies, terms, strict=True):
                mentions.add(found, source)


def _scan(text: str, is_output: bool) -> tuple[tuple[list[str], list[str]], list[str]]:
    """A message's terms, and its lines without any line numbers."""
    return _terms(text), (_LINE_NUMBER.sub("", text) if is_output else text).split("\n")


def _terms(text: str) -> tuple[list[str], list[str]]:
    return _WORD.findall(text), " ".join(_STEM.findall(text)).lower().split(" ")


class _Mentions:
    """How often each term has come up, in each source."""

    def __init__(self) -> None:
        self._counts = {source: Counter[str]() for source in _SOURCES}

    def add(self, terms: list[str], source: str) -> None:
        if source == "this turn":
            self._counts["earlier turns"].update(self._counts[source].keys())
            self._counts[source] = Counter(terms)
        elif source == "task":
            self._counts[source].update(terms)
        else:
            self._counts["earlier outputs"].update(set(terms))

    def overlaps(self, terms: list[str], in_call: list[str], count: int) -> Iterator[Column]:
        """A term says more if it is long, in few of this output's lines, and in few outputs."""
        numbers = {term: number for number, term in enumerate(dict.fromkeys(["\n", *terms]))}
        ids = np.fromiter(map(numbers.__getitem__, terms), np.int64, len(terms))
        pairs = np.unique((np.cumsum(ids == 0) * len(numbers) + ids)[ids > 0])
        lines, ids = np.divmod(pairs, len(numbers))  # Each term once per line.
        rarity = np.bincount(ids)[ids] ** -0.5
        length = np.fromiter(map(len, numbers), float)[ids].clip(max=20) / 10
        times = {
            source: np.fromiter(map(counts.get, numbers, itertools.repeat(0)), float)[ids]
            for source, counts in (self._counts | {"call": Counter(in_call)}).items()
        }
        novelty = length**2 / np.sqrt(1 + times["earlier outputs"])
        for mentioned in times.values():
            shared, best = mentioned > 0, np.zeros(count)
            np.maximum.at(best, lines, np.log1p(mentioned) * length * rarity)
            yield best
            yield np.bincount(lines, shared, count) / (np.bincount(lines, None, count) + 1)
            yield np.log1p(np.bincount(lines, shared * rarity, count))
            yield np.log1p(np.bincount(lines, shared * rarity * novelty, count))


class _History:
    """The lines that tools have shown, and that the agent or the user has written."""

    def __init__(self) -> None:
        self._shown, self._written, self._turns = set[str](), set[str](), 0

    def add(self, message: Message, lines: list[str]) -> None:
        (self._shown if message.role == "tool" else self._written).update(map(str.strip, lines))
        self._turns += message.role == "assistant"

    def form(self, lines: list[str]) -> Iterator[Column]:
        texts, count = [line.strip() for line in lines], len(lines)
        lengths, place, copies = np.array(list(map(len, texts))), np.arange(count), Counter(texts)
        indents = [len(line[: len(line) - len(line.lstrip(" \t"))].expandtabs(4)) for line in lines]
        for seen in (self._shown, self._written):
            yield (lengths > 8) & [text in seen for text in texts]
        yield np.log([copies[text] for text in texts])
        for measure in (lengths, indents, place, count - place, count, self._turns):
            yield np.log1p(np.broadcast_to(measure, count))
        yield place / count
        yield lengths == 0
