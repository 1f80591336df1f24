"""Splits a stream of JSON into documents, each with its source text.

JSONL, one document over many lines, and an array of documents are all read the same way, one
document at a time. Joining the records' `source` gives the stream back.
"""

import itertools
import json
import re
from collections.abc import Collection, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TextIO

from jax_pruner.errors import PrunerError
from jax_pruner.trajectories import formats, limits, rewriting
from jax_pruner.trajectories.model import JsonPath

_CHUNK = 2**20
_BLANK = re.compile(r"[\s\ufeff]+")
_SEPARATOR = re.compile(r"[\s,]+")
_OPENS_ARRAY = re.compile(r"\[\s*(?:(?=[\[{])|\Z)")
_NEXT_ROW = re.compile(r"\n(?=\ufeff?[\[{])")
_decode = json.JSONDecoder().raw_decode


@dataclass(frozen=True)
class Record:
    """A document, a broken one, or the blanks and punctuation between documents."""

    source: str
    line: int
    document: Any = None
    errors: tuple[str, ...] = ()  # Each names a line and a cause.
    starts: tuple[int, ...] = ()  # For a log: where each of its entries starts in the source.

    @property
    def place(self) -> str:
        return f"line {self.line}"

    @property
    def size(self) -> int:
        return len(self.source)

    def literals(self, paths: Collection[JsonPath]) -> dict[JsonPath, str]:
        """The strings at these paths, as JSON literals, spelled as in the source."""
        found = rewriting.locate(self.source, paths, self.starts)
        return {path: self.source[start:stop] for path, (start, stop, _) in found.items()}


def read_records(stream: TextIO) -> Iterator[Record]:
    return _gather_logs(_split(_Reader(stream)))


def _split(reader: "_Reader") -> Iterator[Record]:
    only_arrays = True  # Among rows, an array is one more row.
    while (yield from reader.skip(_BLANK)):
        if not (only_arrays := only_arrays and reader.opens_array_of_documents()):
            yield reader.document()
            continue
        yield (opening := reader.take(1))
        while (first := (yield from reader.skip(_SEPARATOR))) != "]":
            if not first:
                raise PrunerError(f"line {opening.line}: the array that opens here is never closed")
            yield reader.document(in_array=True)
        yield reader.take(1)


def _gather_logs(records: Iterable[Record]) -> Iterator[Record]:
    """A log has one entry a line, and is one document: the list of them."""
    log: list[Record] = []
    chars, session = 0, None
    for record in records:
        if formats.is_entry(record.document):
            opens = formats.session_opened_by(record.document)
            ends_log = None not in (session, opens) and opens != session
            session, belongs = opens or session, True
        else:
            ends_log = bool(log) and formats.is_trajectory(record.document)
            belongs = bool(log) and not ends_log
        if ends_log and log:
            yield _joined(log)
            log, chars = [], 0
        if belongs:
            log.append(record)
            limits.check_size(chars := chars + len(record.source), log[0].place)
        else:
            yield record
    if log:
        yield _joined(log)


def _joined(log: list[Record]) -> Record:
    starts = itertools.accumulate((len(record.source) for record in log), initial=0)
    entries = {
        at: record.document
        for at, record in zip(starts, log, strict=False)
        if isinstance(record.document, dict)
    }
    errors = [error for record in log for error in record.errors]
    source = "".join(record.source for record in log)
    return Record(source, log[0].line, list(entries.values()), tuple(errors), tuple(entries))


class _Reader:
    def __init__(self, stream: TextIO) -> None:
        self._stream, self._buffer, self._at, self._line = stream, "", 0, 1

    def take(self, length: int, document: Any = None, error: str | None = None) -> Record:
        source = self._buffer[self._at : self._at + length]
        errors = (f"line {self._line}: {error}",) if error else ()
        record = Record(source, self._line, document, errors)
        self._at, self._line = self._at + length, self._line + source.count("\n")
        return record

    def skip(self, filler: re.Pattern[str]) -> Generator[Record, None, str]:
        """Yields the filler, then returns the character after it, or nothing at the end."""
        while self._at < len(self._buffer) or self._read_more():
            if not (match := filler.match(self._buffer, self._at)):
                return self._buffer[self._at]
            yield self.take(len(match[0]))
        return ""

    def opens_array_of_documents(self) -> bool:
        while opening := _OPENS_ARRAY.match(self._buffer, self._at):
            if opening.end() < len(self._buffer) or not self._read_more():
                first, _, error = self._parse(len(opening[0]))
                return error is None and not formats.is_entry(first)
        return False

    def document(self, in_array: bool = False) -> Record:
        document, length, error = self._parse(0)
        if error and in_array:  # Within an array, nothing marks where the next document starts.
            raise PrunerError(f"line {self._line}: {error}")
        if error:
            length = self._broken_length()
        elif not isinstance(document, dict | list):
            error = "not a JSON object or array"
        limits.check_size(length, f"line {self._line}")
        try:
            self._buffer[self._at : self._at + length].encode()
        except UnicodeEncodeError:  # Undecodable bytes were read as lone surrogates.
            error = "not valid UTF-8"
        return self.take(length, None if error else document, error)

    def _parse(self, offset: int) -> tuple[Any, int, str | None]:
        """The value that far ahead and how far ahead it ends, or else what is wrong with it."""
        while True:
            try:
                value, end = _decode(self._buffer, self._at + offset)
                return value, end - self._at, None
            except json.JSONDecodeError as error:
                # No JSON token spans lines, so a fault on a complete line is a real one.
                if self._buffer.find("\n", error.pos) >= 0 or not self._read_more():
                    return None, 0, f"not valid JSON: {self._cause(error)}"
            except RecursionError:
                return None, 0, limits.TOO_DEEP
            except ValueError:  # Python's limit on the digits of an integer.
                return None, 0, "a number has too many digits"

    def _cause(self, error: json.JSONDecodeError) -> str:
        read = error.doc[self._at : error.pos]
        if _NEXT_ROW.search(error.doc, self._at, error.pos + 1) or error.pos == len(error.doc):
            return "cut short"
        line = self._line + read.count("\n")
        return f"{error.msg.removesuffix(' at')} at line {line}, column {error.colno}"

    def _broken_length(self) -> int:
        """A broken document runs up to the next line that starts like one."""
        while not (row := _NEXT_ROW.search(self._buffer, self._at)) and self._read_more():
            pass
        return (row.end() if row else len(self._buffer)) - self._at

    def _read_more(self) -> bool:
        """Reads a line, or enough to double what is unread, so that retries stay linear."""
        unread = len(self._buffer) - self._at
        limits.check_size(unread, f"line {self._line}")
        more = self._stream.read(min(unread, limits.MAX_CHARS + 1 - unread))
        if more := more + self._stream.readline(_CHUNK):
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)
