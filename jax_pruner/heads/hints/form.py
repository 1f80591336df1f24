"""What a line looks like, and where it stands among its output's lines."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jax_pruner.heads.hints.terms import Lines

_NUMBERS_A_LINE = 12

_DEFINITION = re.compile(
    r"(?:(?:export|default|pub(?:\(\w+\))?|async|abstract|final|static|public|private|protected) )*"
    r"(?:def|class|func|fn|function|struct|enum|interface|trait|impl|namespace|type)"
    r" (?:\([^()]*\) )?(\w+)"
    r"|(?:public|private|protected|static|virtual|void) [^=;(]*?(\w++)\("
    r"|(?:export )?(?:const|let) (\w+) = .*(?:=>|\)) ?\{$"
)
_ASSIGNMENT = re.compile(r"(?:const |let |var |self\.|this\.)?[\"']?(\w++)[\"']? ?(?::|=(?!=))")
_STARTS = re.compile(
    r"(#(?!include|define|if)|//|/\*|\*(?: |/|$))"  # A comment.
    r"|((?:import|from|package|use|using|#include|require)\b)"
    r"|((?:if|elif|else|for|while|try|except|catch|with|switch|case|match)\b)"
    r"|((?:return|raise|throw|yield|assert)\b)"
    r"|([\])}]+[,;]?$)"
    r"|(@\w)"
    r"|(File \"|at \S|--> )"  # A stack frame.
    r"|([-=_*~^+| ]{4,}$)"  # A rule, or carets.
    r"|([-=_*#]{2,} ?\S)"  # A heading.
    r"|(>>>|\$ |> |E  )"
    r"|([-+*•] |\d{1,3}[.)] )"  # An item of a list.
    r"|([\w./@+-]++:?$)"  # A bare name or path.
)
_TOPICS = (
    "error errors exception traceback fatal panic critical err",
    "fail failed failure failures failing cannot unable denied refused invalid missing timeout",
    "warning warnings warn deprecated deprecationwarning futurewarning userwarning notice",
    "passed pass passing ok success successful successfully done finished completed complete",
    "total summary ran result results accuracy score loss elapsed exit expected actual",
    "downloading collecting compiling installing unpacking building requirement info debug",
    "test tests spec testing",
    "site modules usr lib dist venv frozen",
    "copyright license licensed warranty",
    "truncated clipped omitted more",
)
_TOPIC_OF = {word: number for number, words in enumerate(_TOPICS) for word in words.split()}
_COMMANDS = [
    re.compile(rf"\b(?:{pattern})\b")
    for pattern in (
        "cat|nl|read|view|open|goto|scroll_down",
        r"sed -n|view_range|offset|start_line",
        "grep|rg|search_file|search_dir|ag",
        "ls|find|glob|tree|find_file|du",
        r"pytest|unittest|runtests|jest|mocha|(?:go|cargo|npm|yarn|mvn|bin)[ /]test",
        r"python3?|node|bash \S+|sh|ruby|rscript",
        r"pip3?|apt|conda|install|wget|curl|clone",
        r"make|cmake|build|gcc|cargo|mvn|gradle|tsc|bazel",
        "git",
        r"edit|editing|str_replace|apply_patch|sed -i|write|create|eof",
        "head",
        "tail",
    )
]
_LOWER_WORD = re.compile(r"[a-z]{2,}|\n")
_NUMBER = re.compile(r"\d{1,15}(?:\.\d{1,15})?")
_LETTERS = re.compile(r"[^\W\d]+")
_DIGITS = re.compile(r"\d+")
_SPACES = re.compile("  +")


class Form:
    """The look and the structure of a stretch of lines. Each result has a row for each hint."""

    def __init__(self, lines: Lines) -> None:
        self._lines, self._count = lines, len(lines.texts)
        self._text = "\n".join(lines.texts)
        templates = _SPACES.sub(" ", _DIGITS.sub("0", self._text).replace("\t", " "))
        self._templates = templates.split("\n")
        self._shapes = _LETTERS.sub("a", templates).split("\n")
        self._lengths = np.array(list(map(len, lines.texts)))
        self._indents = np.array([len(indent.expandtabs(4)) for indent in lines.indents])
        definitions = list(map(_DEFINITION.match, lines.texts))
        self._is_definition = np.array(list(map(bool, definitions)))
        found = [d or _ASSIGNMENT.match(t) for d, t in zip(definitions, lines.texts, strict=True)]
        self.names = [match[match.lastindex or 0] if match else "" for match in found]
        self._parents, self._owners = self._nesting()
        paths = _numbered(lines.paths)
        self._is_new_path = _steps(paths, 0) != 0
        self._paragraphs = np.cumsum((self._lengths == 0) | self._is_new_path)

    def kinds(self) -> Float[np.ndarray, "K N"]:
        starts = np.zeros((_STARTS.groups + 1, self._count))
        topics, in_docstring, docstrings = np.zeros((len(_TOPICS), self._count)), False, []
        for index, text in enumerate(self._lines.texts):
            if start := _STARTS.match(text):
                starts[start.lastindex, index] = 1
            in_docstring &= not self._is_definition[index]  # An excerpt may start inside one.
            quotes = text.count('"""')
            docstrings.append(in_docstring or quotes > 0)
            in_docstring ^= quotes == 1
        index = 0
        for word in _LOWER_WORD.findall(self._text.lower()):
            if word == "\n":
                index += 1
            elif word in _TOPIC_OF:
                topics[_TOPIC_OF[word], index] = 1
        others: list[Any] = [
            docstrings,
            self._is_definition,
            list(map(bool, self.names)),
            self._lengths == 0,
        ]
        return np.concatenate([starts[1:], topics, others])

    def layout(self) -> Float[np.ndarray, "K N"]:
        lines, indents = self._lines, self._indents
        numbers = np.array([int(number or 0) for number in lines.numbers])
        codes = np.frombuffer(f"{self._text}\n".encode("ascii", "replace"), np.uint8)
        classes = [codes - 48 < 10, codes - 65 < 26, codes - 97 < 26, codes == 32]  # These wrap.
        starts = np.cumsum(self._lengths + 1) - self._lengths - 1
        shares = np.add.reduceat(classes, starts, axis=1, dtype=np.int32) / (self._lengths + 1)
        place = np.arange(self._count)
        sizes = [
            self._lengths,
            indents,
            indents - indents[self._lengths > 0].min(initial=indents.max()) * (self._lengths > 0),
            place - self._owners,
            np.bincount(self._owners)[self._owners],
            np.bincount(self._parents)[self._parents],
            np.bincount(self._paragraphs)[self._paragraphs],
        ]
        flags: list[Any] = [
            np.sign(_steps(indents, int(indents[0]))),
            numbers > 0,
            (numbers > 0) & (_steps(numbers, 0) != 1),
            [separator == ":" for separator in lines.separators],
            [separator == "-" for separator in lines.separators],
            list(map(bool, lines.paths)),
            ["test" in path for path in lines.paths],
            self._is_new_path,
        ]
        return np.concatenate([np.log1p(np.maximum(sizes, 0)), flags, shares])

    def oddness(self) -> Float[np.ndarray, "K N"]:
        """How many lines are like each line, and whether its numbers stand out among them."""
        rows, place = [], np.arange(self._count)
        for keys in (self._lines.texts, self._templates, self._shapes, self._lines.paths):
            groups = _numbered(keys)
            last = np.zeros(self._count, int)
            np.maximum.at(last, groups, place)
            is_first = _steps(np.maximum.accumulate(groups), -1) > 0
            copies = np.bincount(groups)[groups]
            rows += [np.log(copies), is_first & (copies > 1), (last[groups] == place) & ~is_first]
        return np.concatenate([rows, self._extremes()])

    def surroundings(self, evidence: Float[np.ndarray, "S N"]) -> Float[np.ndarray, "5*S N"]:
        """Evidence against the output's best, and in the blocks that hold each line."""
        rows = [evidence / (evidence.max(axis=1, keepdims=True) + 0.1), evidence[:, self._owners]]
        for groups in (self._owners, self._paragraphs):
            sizes = np.bincount(groups)[groups]
            rows.append(np.array([np.bincount(groups, row)[groups] / sizes for row in evidence]))
        below = np.zeros(evidence.shape, evidence.dtype)
        places = (np.arange(len(evidence))[:, None] * self._count + self._parents).ravel()
        for _ in range(3):  # Each pass looks one level deeper.
            np.maximum.at(below.ravel(), places, np.maximum(evidence, below).ravel())
        return np.concatenate([*rows, below])

    def at_owner(self, evidence: Float[np.ndarray, "S N"]) -> Float[np.ndarray, "S N"]:
        """The evidence at the first line of the definition that each line is in."""
        return evidence[:, self._owners]

    def _nesting(self) -> tuple[Int[np.ndarray, "N"], Int[np.ndarray, "N"]]:
        """The line that each is indented under, and the definition or outermost line it is in."""
        parents, owners, enclosing = [], list[int](), list[tuple[int, int]]()
        lines = zip(self._indents.tolist(), self._lines.texts, self._is_definition, strict=True)
        for index, (indent, text, is_definition) in enumerate(lines):
            is_opening = text[:1] not in ")]{}"  # A blank line or a bracket stays in its block.
            while is_opening and enclosing and indent <= enclosing[-1][0]:
                enclosing.pop()
            parents.append(enclosing[-1][1] if enclosing else index)
            owners.append(owners[parents[-1]] if enclosing and not is_definition else index)
            if is_opening:
                enclosing.append((indent, index))
        return np.array(parents), np.array(owners)

    def _extremes(self) -> Float[np.ndarray, "3 N"]:
        """Lines with as many numbers as each other are taken for the rows of a table."""
        numbers = [_NUMBER.findall(text) for text in self._lines.texts]
        widths, result = np.array(list(map(len, numbers))), np.zeros((3, self._count))
        for width, height in Counter(widths.tolist()).items():
            if width and height >= 5:
                rows = np.flatnonzero(widths == width)
                table = np.array([numbers[row][-_NUMBERS_A_LINE:] for row in rows], float)
                distances = np.abs(table - table.mean(axis=0)) / (table.std(axis=0) + 1e-6)
                result[0, rows] = np.log1p(distances.max(axis=1))
                for row, extreme in enumerate((table.max(axis=0), table.min(axis=0)), 1):
                    is_extreme = table == extreme
                    result[row, rows] = (is_extreme / is_extreme.sum(axis=0)).max(axis=1)
        return result


def command_kinds(call: str) -> list[bool]:
    start = call[:300].lower()
    return [bool(pattern.search(start)) for pattern in _COMMANDS]


def _steps(values: Int[np.ndarray, "N"], first: int) -> Int[np.ndarray, "N"]:
    """Each value less the one before it. The first is compared with `first`."""
    return values - np.concatenate([[first], values[:-1]])


def _numbered(keys: Sequence[str]) -> Int[np.ndarray, "N"]:
    """Equal keys get equal numbers, which count up from 0 in order of first appearance."""
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])
