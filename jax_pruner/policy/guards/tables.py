"""Finds tables, and the rows that stand out in them."""

import collections
import functools
import itertools
import re
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jax_pruner.policy.guards.listings import read_listing
from jax_pruner.policy.guards.log_prefixes import TIMESTAMP

_MIN_ROWS = 5
_EXTREME_ROWS = 5  # At the top of a column. Fewer are kept at the bottom.
_MAX_ODD_ROWS = 20  # For each column.
_MAX_COLUMNS = 40
_INSPECTED_CHARS = 1000
_RULE = re.compile(r"[\s|+:=─━┼├┤╪-]{5,}+$")
_CODE = re.compile(r"[;{(\[:\\]$|^(?:[#*@]|//|import |from |return |- )| [-+:]?= |\w\(|^\S+,$")
# Logs, progress bars, hex dumps and lint messages have columns, but are no tables.
_LOG_LINE = re.compile(r"\b(?:INFO|DEBUG)\b|\d%\||\r|^0[0-9a-f]{6,7}:? +[0-9a-f]{2}|^\d+:\d+ +[we]")
_QUANTITY = re.compile(r"[$€£]?(-?\d[\d,]{0,24}(?:\.\d+)?(?:e[-+]?\d\d?)?) ?([A-Za-z%]{0,3})")
_JSON_MEMBER = re.compile(r'"([^"]*+)"\s*+:\s*+(?:"((?:[^"\\]++|\\.)*+)"|([\w.+-]++))')
_SIZES = {"K": 1e3, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_TIMES = {"ms": 1e-3, "m": 60.0, "min": 60.0, "h": 3600.0, "d": 86400.0}


class Table(NamedTuple):
    header: int | None
    rows: list[int]
    separator: str  # A space for any run of spaces, and "{" for JSON records.


@functools.lru_cache(maxsize=32)
def find_tables(text: str) -> list[Table]:
    """Runs of lines that have about the same number of cells, and are neither code nor a log."""
    listing = read_listing(text)
    # A count in the first column is data, but it does no harm to leave it out.
    codes = [code[:_INSPECTED_CHARS] for code in listing.codes]
    separators = [
        "" if path else _separator(c) for c, path in zip(codes, listing.paths, strict=True)
    ]
    for index, code in enumerate(codes[1:], 1):
        if _RULE.match(code):
            separators[index] = separators[index - 1]
    for index in range(2, len(codes) - 2):  # One odd row does not end a table.
        around = {*separators[index - 2 : index], *separators[index + 1 : index + 3]}
        if len(around) == 1 and codes[index] and separators[index - 1]:
            separators[index] = separators[index - 1]
    tables = []
    for separator, run in itertools.groupby(range(len(codes)), separators.__getitem__):
        rows = [index for index in run if not _RULE.match(codes[index])] if separator else []
        if len(rows) >= _MIN_ROWS and (table := _as_table(codes, rows, separator)):
            tables.append(table)
    return tables


def notable_rows(text: str, table: Table) -> set[int]:
    """The header, the ends, each column's extremes, and the rows unlike the others."""
    codes = read_listing(text).codes
    rows = {row: _cells(codes[row][:_INSPECTED_CHARS], table.separator) for row in table.rows}
    notable = {table.rows[0], table.rows[-1], *([] if table.header is None else [table.header])}
    notable.update(_rare({row: str(len(cells)) for row, cells in rows.items()}))
    for at in range(min(statistics.mode(map(len, rows.values())), _MAX_COLUMNS)):
        column = {row: cells[at] for row, cells in rows.items() if at < len(cells)}
        notable.update(_outstanding(column))
    return notable


def notable_members(text: str) -> set[int]:
    """In indented JSON, the odd and extreme values of each key that many records have."""
    columns: dict[str, dict[int, str]] = collections.defaultdict(dict)
    for index, code in enumerate(read_listing(text).codes):
        if member := _JSON_MEMBER.match(code, 0, _INSPECTED_CHARS):
            columns[member[1]][index] = member[2] or member[3] or ""
    long = [column for column in columns.values() if len(column) >= 2 * _MIN_ROWS]
    return {row for column in long[:_MAX_COLUMNS] for row in _outstanding(column)}


def _outstanding(column: dict[int, str]) -> Iterator[int]:
    yield from _rare(column)
    amounts = {row: n for row, cell in column.items() if (n := _amount(cell)) is not None}
    if len(amounts) > len(column) / 2:
        yield from sorted(column.keys() - amounts.keys())[:_MAX_ODD_ROWS]
        steps = {b - a for a, b in itertools.pairwise(amounts.values())}
        if len(steps) > 1:  # A column that only counts has no extremes.
            ranked = sorted(amounts, key=amounts.__getitem__)
            usual = amounts[ranked[len(ranked) // 2]]
            extremes = [*ranked[:2], *ranked[-_EXTREME_ROWS:]]
            yield from (row for row in extremes if amounts[row] != usual)


def _separator(code: str) -> str:
    if code.startswith('{"') and code.endswith(("}", "},")):
        return "{"
    if not code or _CODE.search(code) or _LOG_LINE.search(code):
        return ""
    for separator in "|│\t":
        if separator in code:
            return separator
    if "  " not in code:
        for separator in ";,":
            if code.count(separator) > code.count(separator + " "):
                return separator
    return " " if "  " in code or (" " in code and not TIMESTAMP.match(code)) else ""


def _as_table(codes: Sequence[str], rows: list[int], separator: str) -> Table | None:
    cells = [_cells(codes[row], separator) for row in rows[:50]]
    width = statistics.mode(map(len, cells))
    regular = [row for row in cells if abs(len(row) - width) <= (separator == " ")]
    has_number = [any(_amount(cell) is not None for cell in row) for row in cells]
    is_aligned = sum("  " in codes[row] for row in rows[:50]) >= 0.8 * len(cells)
    if separator == " " and not is_aligned and sum(has_number) < 0.8 * len(cells):
        return None
    if len(regular) < (0.4 if is_aligned else 0.8) * len(cells):
        return None
    for at, row in enumerate(rows[:3] if separator != "{" else ()):
        is_underlined = _RULE.match(codes[row + 1]) is not None
        is_wide = len(cells[at]) >= max(width // 2, 2) and not has_number[at]
        is_unlike = has_number[at + 1] or codes[row].isupper() or separator in ",;"
        if is_underlined or (is_wide and is_unlike):
            return Table(row, rows[at + 1 :], separator)
    return Table(None, rows, separator)


def _cells(code: str, separator: str) -> list[str]:
    if separator == "{":
        return [text or bare for _, text, bare in _JSON_MEMBER.findall(code)]
    if separator == " ":
        return code.split()
    return [cell.strip(' "') for cell in code.split(separator)]


def _amount(cell: str) -> float | None:
    if not (match := _QUANTITY.fullmatch(cell)):
        return None
    return float(match[1].replace(",", "")) * (_TIMES.get(match[2]) or _SIZES.get(match[2][:1], 1))


def _rare(column: dict[int, str]) -> Iterator[int]:
    """The rows with an unusual value, in a column where most values are common."""
    counts = collections.Counter(column.values())
    rare = [row for row, value in column.items() if counts[value] <= max(len(column) // 10, 1)]
    if len(rare) <= len(column) // 4:
        yield from sorted(rare, key=lambda row: counts[column[row]])[:_MAX_ODD_ROWS]
