"""The blocks of code, YAML and other indented text, in any language and in any excerpt."""

import functools
import re
from typing import NamedTuple

from jax_pruner.policy.guards.listings import read_listing

_INSPECTED_CHARS = 200
_DEFINITION = re.compile(
    r"""(?:(?:export|default|pub(?:\(\w+\))?|async|abstract|final|static|public|private|protected
           |internal|override|open|suspend|data|local|unsafe|inline)\ )*+
    (?: (?:def|defp|fn|fun|function\*?|sub|func(?:\ \([^()]*+\))?)\ (?:self\.)?(?P<function>[\w$]++)
      | (?:class|struct|enum|interface|trait|impl|module|object|type)\ (?P<type>\w++)(?![^{]*\()
      | class\ (?P<derived>\w++)
      | (?:const|let|var)\ (?P<arrow>[\w$]++)[^=]*+=\ (?:async\ )?(?:function\b|\(.*=>|\w++\ =>|\($)
      | (?!(?:if|for|while|switch|catch|return|else|with|elif|new|await|throw|raise|assert)\b)
        (?P<result>(?:[\w:<>,\[\]*&?]++\ ++){0,5})[*&]*+(?:\w++::)*+(?P<method>[\w$]++)\ ?\(
        (?![^;]*(?:;|=>|function\b))
    )""",
    re.VERBOSE,
)
# These lines say nothing about where a block ends.
_OUT_OF_LINE = re.compile(r"#|//|/\*|(?:public|private|protected):$|\(\d+ more|<response")
_CONTINUATION = re.compile(
    r"[)\]}]|\{$|(?:else|elif|elsif|except|catch|finally|rescue|ensure|where)\b|(?:end|fi|done)$"
)


class Outline(NamedTuple):
    """Each list has an entry for each line, and holds -1 where there is no such line."""

    parents: list[int]  # The line that opens the block around it.
    # For `else`, a closing bracket or a brace of its own: the line that it carries on from.
    continued: list[int]
    ends: list[int]  # The last line of the block that it opens, or else itself.


class Definition(NamedTuple):
    name: str
    is_function: bool
    first: int
    last: int


@functools.lru_cache(maxsize=32)
def read_outline(text: str) -> Outline:
    _, codes, indents, numbers, paths = read_listing(text)
    parents, continued = [-1] * len(codes), [-1] * len(codes)
    blocks: list[tuple[int, int]] = []  # The indentation and index of each open block's header.
    for index, (code, indent) in enumerate(zip(codes, indents, strict=True)):
        number = numbers[index]
        if index and (paths[index] != paths[index - 1] or 0 < numbers[index - 1] != number - 1):
            blocks.clear()  # The lines in between are unknown.
        if not code:
            continue
        if _OUT_OF_LINE.match(code):
            parents[index] = next((i for at, i in blocks[:-9:-1] if at < indent), -1)
            continue
        indent += code.startswith("- ")  # YAML need not indent a list under its key.
        while blocks and blocks[-1][0] >= indent:
            sibling_indent, sibling = blocks.pop()
            if sibling_indent == indent and _CONTINUATION.match(code):
                continued[index] = sibling
        if blocks:
            parents[index] = blocks[-1][1]
        blocks.append((indent, index))
    ends = list(range(len(codes)))
    for index in reversed(range(len(codes))):
        for earlier in parents[index], continued[index]:
            if earlier >= 0 and ends[index] > ends[earlier]:
                ends[earlier] = ends[index]
    return Outline(parents, continued, ends)


def definitions(text: str) -> list[Definition]:
    """The functions and types whose bodies the text shows, each from its first decorator."""
    codes, found = read_listing(text).codes, []
    for first, last in enumerate(read_outline(text).ends):
        if last == first or not (match := _DEFINITION.match(codes[first], 0, _INSPECTED_CHARS)):
            continue
        if match["method"]:  # Only a brace tells this from a call.
            opens = codes[first].endswith("{") or codes[first + 1] == "{"
            if not opens and not (match["result"] and codes[last].startswith("}")):
                continue
        while first and codes[first - 1].startswith(("@", "#[")):
            first -= 1
        function = match["function"] or match["arrow"] or match["method"]
        name = function or match["type"] or match["derived"]
        found.append(Definition(name, bool(function), first, last))
    return found
