"""The structure of code as its indentation shows it, in any language."""

import re
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int

from jax_pruner.lines import split_lines
from jax_pruner.policy.usage import unnumbered

_INSPECTED_CHARS = 400
_DEFINITION = re.compile(
    r"(?:(?:export|default|pub(?:\(\w+\))?|async|abstract|final|static|public|private|protected) )*"
    r"(?:def|class|func|fn|function|struct|enum|interface|trait|impl|namespace)\b[ <(]"
    r"|(?:public|private|protected|static|virtual|void) [^=;]*\("
    r"|(?:export )?(?:const|let) \w+ = .*(?:=>|function\b.*) ?\{$"
)
_COMMENT = re.compile(r"#(?!include|define|if)|//|/\*|\*(?: |/|$)")
_CODE = re.compile(
    r"(?:import|from|package|use|return|raise|throw|if|elif|else|for|while|try|with)\b"
    r"|[@#]\w|.*(?:[\w\])] [-+*|:]?= \S|\w\(.*[,)]$|[{};(\[]$)"
)


class Outline(NamedTuple):
    texts: list[str]  # Without line numbers or indentation.
    numbers: Int[np.ndarray, "N"]  # As the tool printed them; 0 for none.
    is_definition: Bool[np.ndarray, "N"]
    is_comment: Bool[np.ndarray, "N"]
    parents: Int[np.ndarray, "N"]  # The definition that each line lies in; -1 for none.

    @classmethod
    def of(cls, text: str) -> Self:
        texts, numbers, definitions, comments, parents = [], [], [], [], []
        enclosing: list[tuple[int, int]] = []  # (column, line)
        in_docstring = False
        for index, whole in enumerate(split_lines(text)):
            line = whole[:_INSPECTED_CHARS].rstrip()
            number, code = unnumbered(line)
            column = len(line[: len(line) - len(code)].expandtabs())
            is_definition = _DEFINITION.match(code) is not None
            in_docstring &= not is_definition  # An excerpt may start inside one.
            quotes = code.count('"""')
            comments.append(in_docstring or bool(quotes or _COMMENT.match(code)))
            in_docstring ^= quotes == 1
            while enclosing and code[:1] not in "){" and column <= enclosing[-1][0]:
                enclosing.pop()
            parents.append(enclosing[-1][1] if enclosing else -1)
            if is_definition:
                enclosing.append((column, index))
            texts.append(code)
            numbers.append(number)
            definitions.append(is_definition)
        return cls(texts, *map(np.array, (numbers, definitions, comments, parents)))

    @property
    def is_code(self) -> Bool[np.ndarray, "N"]:
        return self.is_definition | np.array([bool(_CODE.match(text)) for text in self.texts])

    def with_headers(self, kept: Bool[np.ndarray, "N"]) -> Bool[np.ndarray, "N"]:
        """Adds the first line of each definition that holds a kept line."""
        kept = kept.copy()
        for index in reversed(np.flatnonzero(self.parents >= 0)):
            kept[self.parents[index]] |= kept[index]
        return kept
