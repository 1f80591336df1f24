"""Which other lines a kept line needs, so that it cannot be misread."""

import re
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from jax_pruner.policy.guards.listings import Listing, read_listing
from jax_pruner.policy.guards.outline import read_outline
from jax_pruner.policy.guards.tables import find_tables

_Needs = Iterator[tuple[int, int]]

_QUICK_ROUNDS = 16
_CONDITION = re.compile(r"(?:\} ?)?(?:if|elif|elsif|else|unless|guard|case|except|catch)\b")
_EXIT = re.compile(r"(?:return|raise|throw|break|continue|goto|exit|panic)\b")
_JSON_START = re.compile(r'\{\n"(?:[^"\\]++|\\.)*+"\s*+:|\[\n(?:[\[{"\d-]|true|false|null)')
_JSON_KEY = re.compile(r'"[^"]*+"\s*+:')
_JSON_NAME = re.compile(r'"(?:id|name|key|title|path|number)"\s*+:.{1,120}$')
_COMMIT = re.compile(r"(?:\* )?commit [0-9a-f]{7,64}\b|changeset: +\d")
# The headings of head and tail, of ls -R, and of INI and TOML sections.
_SECTION = re.compile(r"==> .* <==$|\.?/\S*:$|\[\[?[A-Za-z][\w.\" -]*+\]\]?$")
_PATH = re.compile(r"[\w.@/\\-]*[./][\w-]+:?$|\[File: ")
_MARKDOWN_HEADING = re.compile(r"#{2,6} \w")


def needed_lines(text: str) -> Int[np.ndarray, "E 2"]:
    """Pairs of a line and a line that it needs, both counted from 0."""
    listing = read_listing(text)
    in_json = dict(_json_parents(listing))
    needs = [*_json_needs(listing, in_json), *_headings(listing)]
    needs += [pair for pair in _block_needs(text, listing) if pair[0] not in in_json]
    for table in find_tables(text):
        if table.header is not None and table.header not in in_json:
            needs += [(row, table.header) for row in table.rows]
    return np.array(needs, np.int32).reshape(-1, 2)


def spread(values: Float[np.ndarray, "N"], needs: Int[np.ndarray, "E 2"]) -> Float[np.ndarray, "N"]:
    """Raises each line's value to the greatest among the lines that need it, however indirectly."""
    values = values.copy()
    lines, needed = needs.T
    for _ in range(_QUICK_ROUNDS):
        rising = values[lines] > values[needed]
        if not rising.any():
            return values
        np.maximum.at(values, needed[rising], values[lines[rising]])
    return _spread_along_chains(values, needs)


def _spread_along_chains(
    values: Float[np.ndarray, "N"], needs: Int[np.ndarray, "E 2"]
) -> Float[np.ndarray, "N"]:
    """Starts from the greatest values, so that no line is raised twice."""
    needed_by: dict[int, list[int]] = {}
    for line, needed in needs.tolist():
        needed_by.setdefault(line, []).append(needed)
    raised = values.tolist()
    rising = np.unique(needs[values[needs[:, 0]] > values[needs[:, 1]], 0])
    for source in rising[np.argsort(-values[rising])].tolist():
        pending = [source]
        while pending:
            for needed in needed_by.get(pending.pop(), ()):
                if raised[needed] < raised[source]:
                    raised[needed] = raised[source]
                    pending.append(needed)
    return np.array(raised, values.dtype)


def _block_needs(text: str, listing: Listing) -> _Needs:
    codes = listing.codes
    parents, continued, ends = read_outline(text)
    for index, (parent, earlier) in enumerate(zip(parents, continued, strict=True)):
        if earlier >= 0:
            # A bare closing bracket is not worth the whole header of its block.
            if len(codes[index]) > 3 or ends[index] > index:
                yield index, earlier
            if _JSON_KEY.match(codes[earlier]):
                yield from ((earlier, index), (index, earlier))
        if parent < 0:
            continue
        yield index, parent
        # Without its exit or its only statement, a condition seems to govern what comes next.
        is_only = index == parent + 1 and parents[index + 1 : index + 2] != [parent]
        if (is_only or _EXIT.match(codes[index])) and ends[parent] > parent:
            header = continued[parent] if codes[parent] == "{" else parent
            if header >= 0 and _CONDITION.match(codes[header]):
                yield header, index


def _json_parents(listing: Listing) -> _Needs:
    """Each line within a JSON value, with the line of its opening bracket."""
    codes = listing.codes
    brackets: list[int] = []
    for index, code in enumerate(codes):
        if brackets:
            yield index, brackets[-1]
            if code.startswith(("]", "}")):
                brackets.pop()
            if code.endswith(("[", "{")):
                brackets.append(index)
        elif code in ("[", "{") and _JSON_START.match("\n".join(codes[index : index + 2])):
            brackets.append(index)


def _json_needs(listing: Listing, parents: dict[int, int]) -> _Needs:
    named = set()
    for index, opening in parents.items():
        yield index, opening
        if listing.codes[index].startswith(("]", "}")):
            yield opening, index
        elif opening not in named and _JSON_NAME.match(listing.codes[index]):
            named.add(opening)  # This member says whose the other values are.
            yield opening, index


def _headings(listing: Listing) -> _Needs:
    """Headings that indentation does not show."""
    lines, codes, indents, numbers, paths = listing
    heading, file = -1, -1
    for index, code in enumerate(codes):
        if not code:
            continue
        if numbers[index] and not paths[index]:
            if file >= 0:
                yield index, file
        elif code != "--" and not code.startswith("("):
            following = numbers[index + 1 : index + 3]
            file = index if any(following) and _PATH.match(lines[index], 0, 300) else -1
        if index and (paths[index] != paths[index - 1]):
            heading = -1
        if indents[index] <= 1 and _is_heading(code[:300]):
            heading = index
        elif heading >= 0:
            yield index, heading


def _is_heading(code: str) -> bool:
    return bool(_COMMIT.match(code) or _SECTION.match(code) or _MARKDOWN_HEADING.match(code))
