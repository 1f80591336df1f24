"""Splits a stream of JSON into documents, remembering where each string lies in the source.

JSONL, one document over many lines, and an array of documents are all read the same way, one
document at a time. Joining the records' `source` gives the stream back.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from json.scanner import py_make_scanner  # type: ignore[attr-defined]
from typing import Any, TextIO

from jax_pruner.errors import PrunerError

MAX_DOCUMENT_CHARS = 64 * 2**20
_CHUNK = 2**20
_BLANK = re.compile(r"[\s\ufeff]*")
_SEPARATOR = re.compile(r"[\s,]*")
_OPENS_ARRAY = re.compile(r"\[\s*(?=[\[{])")
_NEXT_ROW = re.compile(r"\n(?=\ufeff?[\[{])")
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


class SourceString(str):
    """A JSON string value that knows the span of its literal, quotes included."""

    span: tuple[int, int]


@dataclass(frozen=True)
class Record:
    """A document, a broken one (`error`), or the blanks and punctuation between (neither)."""

    source: str
    line: int
    document: Any = None
    error: str | None = None


def read_records(stream: TextIO, is_message: Callable[[Any], bool]) -> Iterator[Record]:
    """An outer array is a list of documents, unless its first item `is_message`."""
    reader = _Reader(stream)
    while True:
        yield from reader.skip(_BLANK)
        if not reader.buffer:
            return
        if not reader.opens_array_of_documents(is_message):
            yield reader.document()
            continue
        yield reader.take(1)
        opened_at = reader.line
        while True:
            yield from reader.skip(_SEPARATOR)
            if reader.buffer.startswith("]"):
                yield reader.take(1)
                break
            if not reader.buffer:
                raise PrunerError(f"line {opened_at}: the array that opens here is never closed")
            record = reader.document()
            if record.error:  # Within an array, nothing marks where the next document starts.
                raise PrunerError(f"line {record.line}: {record.error}")
            yield record


class _Reader:
    def __init__(self, stream: TextIO) -> None:
        self._stream, self.buffer, self.line = stream, "", 1
        decoder: Any = json.JSONDecoder()
        decoder.parse_string = _parse_string  # Only the Python scanner calls this hook.
        decoder.scan_once = py_make_scanner(decoder)
        self._decoder: json.JSONDecoder = decoder

    def take(self, length: int, document: Any = None, error: str | None = None) -> Record:
        record = Record(self.buffer[:length], self.line, document, error)
        self.buffer = self.buffer[length:]
        self.line += record.source.count("\n")
        return record

    def skip(self, filler: re.Pattern[str]) -> Iterator[Record]:
        while self.buffer or self._read_more():
            if not (match := filler.match(self.buffer)) or not match.end():
                return
            yield self.take(match.end())

    def opens_array_of_documents(self, is_message: Callable[[Any], bool]) -> bool:
        while self.buffer.rstrip() == "[" and self._read_more():
            pass
        if not (opening := _OPENS_ARRAY.match(self.buffer)):
            return False
        try:
            return not is_message(self._decode(opening.end())[0])
        except (json.JSONDecodeError, RecursionError, OverflowError):
            return False

    def document(self) -> Record:
        try:
            document, end = self._decode(0)
        except json.JSONDecodeError as error:
            length = self._broken_length()
            where = f"line {self.line + error.lineno - 1}, column {error.colno}"
            cause = f"{error.msg.removesuffix(' at')} at {where}"
            cut_short = error.pos >= len(self.buffer[:length].rstrip())
            return self.take(length, error=f"not valid JSON: {'cut short' if cut_short else cause}")
        except RecursionError:
            return self.take(self._broken_length(), error="nested too deeply")
        except OverflowError as error:
            return self.take(self._broken_length(), error=str(error))
        if not self.buffer.isascii() and _UNDECODED_BYTE.search(self.buffer, 0, end):
            return self.take(end, error="not valid UTF-8")
        if not isinstance(document, dict | list):
            return self.take(self._broken_length(), error="not a JSON object or array")
        return self.take(end, document)

    def _decode(self, start: int) -> tuple[Any, int]:
        while True:
            try:
                return self._decoder.raw_decode(self.buffer, start)
            except json.JSONDecodeError as error:
                # No JSON token spans lines, so a fault on a complete line is a real one.
                if self.buffer.find("\n", error.pos) >= 0 or not self._read_more():
                    raise
            except PrunerError:
                raise
            except ValueError as error:  # Python's limit on the digits of an integer.
                raise OverflowError("a number has too many digits") from error

    def _broken_length(self) -> int:
        """A broken document runs up to the next line that starts like one."""
        while not (row := _NEXT_ROW.search(self.buffer)) and self._read_more():
            pass
        return row.end() if row else len(self.buffer)

    def _read_more(self) -> bool:
        """Reads a line, or enough of them to double the buffer, so that retries stay linear."""
        if len(self.buffer) > MAX_DOCUMENT_CHARS:
            raise PrunerError(
                f"line {self.line}: the document that starts here is over the limit of "
                f"{MAX_DOCUMENT_CHARS // 2**20} MiB"
            )
        room = MAX_DOCUMENT_CHARS + 1 - len(self.buffer)
        more = self._stream.read(min(len(self.buffer), room)) or self._stream.readline(_CHUNK)
        self.buffer += more
        return bool(more)


def _parse_string(source: str, start: int, strict: bool) -> tuple[str, int]:
    text, end = json.decoder.scanstring(source, start, strict)  # type: ignore[attr-defined]
    located = SourceString(text)
    located.span = (start - 1, end)
    return located, end
