"""Splits text into lines and terms, and measures which terms a line shares with other text."""

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
from jaxtyping import Float

Vocabulary = Literal["words", "stems", "values", "lines"]

_LINE_CHARS = 400
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,20}[A-Za-z]")
# A line may start with a time, and then with a search hit's path or a viewer's line number.
_LINE = re.compile(
    r"^(?:\[?(?:\d{4}[-/]\d\d[-/]\d\d[T ])?\d\d:\d\d:\d\d[\d.,]*+Z?\]? )?"
    r"(?:(?:([\w./@+-]{1,200}?\.[A-Za-z]\w{0,7})[:-]| {0,9})"
    r"(\d{1,7})([\t|→]|[:-](?!\d)|$|(?=  ))|([\w./@+-]{1,200}\.[A-Za-z]\w{0,7}):)?([ \t]*+)(.*)",
    re.MULTILINE | re.ASCII,
)
# These patterns also find line ends, so that one scan places every term.
_WORD = re.compile(r"[^\W\d]\w{2,}|\n")
_ASCII_WORD = re.compile(r"[A-Za-z_]\w{2,}|\n", re.ASCII)  # The same, and quicker.
_VALUE = re.compile(r"\d++(?:[.:-]\d++)*+|\n")
# The first letters of each part of a name: `parseHeaders` gives `parse` and `heade`.
_STEM = re.compile(r"([A-Z][a-z]{2,4}|[a-z]{3,5}|[A-Z]{3,5}|[^\x00-\x7f]{2}|\n)(?:(?<!\n)[a-z]+)?")


class Lines(NamedTuple):
    """A tool output's lines, taken apart. A part that a line lacks is empty."""

    paths: Sequence[str]
    numbers: Sequence[str]
    separators: Sequence[str]  # What follows the number.
    indents: Sequence[str]
    texts: Sequence[str]

    @classmethod
    def of(cls, lines: Sequence[str]) -> Self:
        # A progress bar redraws its line, and only the last drawing is seen.
        text = "\n".join([line.rstrip().rpartition("\r")[2][:_LINE_CHARS] for line in lines])
        paths, numbers, separators, bare_paths, indents, texts = zip(
            *_LINE.findall(_COLOUR.sub("", text)), strict=True
        )
        return cls(list(map(max, paths, bare_paths)), numbers, separators, indents, texts)

    def passage(self) -> "Passage":
        named = [f"{p} {t}" if p else t for p, t in zip(self.paths, self.texts, strict=True)]
        return Passage("\n".join(named), self.texts)


class Passage:
    """A piece of text, whose terms are found when they are first asked for."""

    def __init__(self, text: str, lines: Sequence[str] | None = None) -> None:
        self.text, self._lines = text, lines
        self._counts: dict[Vocabulary, Counter[str]] = {}

    @functools.cached_property
    def lines(self) -> Sequence[str]:
        """Without indentation, or the mark that a diff puts first."""
        lines = self.text.split("\n") if self._lines is None else self._lines
        return [line.lstrip("+- \t").rstrip()[:_LINE_CHARS] for line in lines]

    def terms(self, vocabulary: Vocabulary) -> list[str]:
        """In order, with a line feed for each line's end."""
        match vocabulary:
            case "words":
                return (_ASCII_WORD if self.text.isascii() else _WORD).findall(self.text)
            case "stems":
                return " ".join(_STEM.findall(self.text)).lower().split(" ")
            case "values":
                return _VALUE.findall(self.text)
            case "lines":
                return [term for line in self.lines for term in (line, "\n")]

    def counts(self, vocabulary: Vocabulary) -> Counter[str]:
        if vocabulary not in self._counts:
            self._counts[vocabulary] = Counter(self.terms(vocabulary))
        return self._counts[vocabulary]


class Occurrences:
    """Which of an output's lines hold which terms. P counts such pairs, and S sources."""

    def __init__(self, terms: list[str], line_count: int) -> None:
        numbers = defaultdict[str, int](itertools.count(2).__next__, {"\n": 0, "": 1})
        ids = np.fromiter(map(numbers.__getitem__, terms), np.int64, len(terms))
        pairs = ((ids == 0).cumsum() * len(numbers) + ids)[ids > 1]
        pairs.sort()
        pairs = np.concatenate([pairs[:1], pairs[1:][pairs[1:] != pairs[:-1]]])  # Once a line.
        self.terms, self.line_count = list(numbers), line_count
        self.lines, self.ids = np.divmod(pairs, len(numbers))
        self.sizes = np.bincount(self.lines, minlength=line_count)
        self.rarity = np.bincount(self.ids)[self.ids] ** -0.5
        lengths = np.fromiter(map(len, self.terms), np.int32)[self.ids]
        self._weight = np.minimum(lengths, 20) / 10 * self.rarity
        self._holders = self.sizes.nonzero()[0]
        self._starts = self.lines.searchsorted(self._holders)

    def by_line(
        self, reduction: np.ufunc, values: Float[np.ndarray, "S P"]
    ) -> Float[np.ndarray, "S N"]:
        result = np.zeros((len(values), self.line_count), np.float32)
        result[:, self._holders] = reduction.reduceat(values, self._starts, axis=1)
        return result

    def best(self, sources: Sequence[Mapping[str, int]]) -> Float[np.ndarray, "S N"]:
        """Each line's most telling shared term. One tells more if it is long and in few lines."""
        return self._best(self._times_in(sources))

    def overlaps(
        self, sources: Sequence[Mapping[str, int]], familiar: Sequence[Mapping[str, int]]
    ) -> tuple[Float[np.ndarray, "S N"], Float[np.ndarray, "S N"], Float[np.ndarray, "S N"]]:
        """Each line's best shared term, its share of shared terms, and how novel those are.

        A term is less novel the more often `familiar` holds it.
        """
        count, times = len(sources), self._times_in([*sources, *familiar])
        shared, novelty = times[:count] > 0, (1 + times[count:].sum(axis=0)) ** -0.75
        sums = self.by_line(np.add, np.concatenate([shared, shared * (self._weight * novelty)]))
        return self._best(times[:count]), sums[:count] / (self.sizes + 0.5), np.log1p(sums[count:])

    def _best(self, times: Float[np.ndarray, "S P"]) -> Float[np.ndarray, "S N"]:
        return self.by_line(np.maximum, np.log1p(np.minimum(times, 8)) * self._weight)

    def _times_in(self, sources: Sequence[Mapping[str, int]]) -> Float[np.ndarray, "S P"]:
        times = [map(source.get, self.terms, itertools.repeat(0)) for source in sources]
        table = np.fromiter(itertools.chain(*times), np.int32, len(sources) * len(self.terms))
        return table.reshape(len(sources), -1).astype(np.float32).take(self.ids, axis=1)
