"""Reads and writes trajectory files: JSON, gzipped or not, and Parquet; local, remote or piped."""

import contextlib
import gzip
import io
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jax_pruner import storage
from jax_pruner.errors import PrunerError
from jax_pruner.lines import count_lines
from jax_pruner.trajectories import limits, paths
from jax_pruner.trajectories.formats import read_trajectory
from jax_pruner.trajectories.model import Trajectory
from jax_pruner.trajectories.paths import PIPE
from jax_pruner.trajectories.records import Record, read_records
from jax_pruner.trajectories.rewriting import Texts, rewrite_source

# Bytes that are not UTF-8 survive the round trip, and line ends are not translated.
_TEXT: dict[str, Any] = {"encoding": "utf-8", "errors": "surrogateescape", "newline": "\n"}
_PATIENCE = 1000  # A file that opens with so many broken rows is something else.
GZIP_FAULTS = (EOFError, zlib.error, gzip.BadGzipFile)

Write = Callable[[Record, Texts], object]


class Row(NamedTuple):
    record: Record
    trajectory: Trajectory | None  # None for a broken row, and for the blanks between rows.
    errors: tuple[str, ...]  # Each names the file, the line and the cause.
    place: str  # The file and line.
    offset: int  # Bytes of the file read so far, for progress.


def read_rows(path: str, read: Callable[[Any], Trajectory] = read_trajectory) -> Iterator[Row]:
    """All of a file, in order. One with no trajectory is an error, before any row is given."""
    rows, opening, size = _read_rows(path, read), [], 0
    broken: list[str] = []
    for row in rows:
        opening.append(row)
        if row.trajectory is not None:
            yield from opening
            opening.clear()
            yield from rows
            return
        broken += row.errors
        if len(broken) >= _PATIENCE or (size := size + row.record.size) > limits.MAX_CHARS:
            break
    raise PrunerError(broken[0] if broken else f"{paths.name_of(path)} is empty")


def read_files(sources: Iterable[str]) -> Iterator[tuple[str, Row | PrunerError]]:
    """Each file's name with each of its rows, and then with any fault that ended it."""
    for path in sources:
        try:
            yield from ((path, row) for row in read_rows(path))
        except PrunerError as fault:
            yield path, fault
        except OSError as fault:
            is_broken = Path(path).is_symlink() and not Path(path).exists()
            cause = "it is a broken link" if is_broken else fault.strerror or fault
            yield path, PrunerError(f"{path}: {cause}")


def read_labelled(inputs: Sequence[str]) -> Iterator[Trajectory]:
    """The labelled trajectories in files, folders and globs. A broken row or label is an error."""
    found = False
    for path in paths.expand(inputs):
        for _, trajectory, errors, place, _ in read_rows(path):
            if errors:
                raise PrunerError(errors[0])
            if trajectory is None or not trajectory.labelled:
                continue
            for output in trajectory.labelled.values():
                lines = count_lines(output.text)
                if wrong := [n for n in output.kept_lines or () if not 1 <= n <= lines]:
                    raise PrunerError(
                        f"{place}: 'kept_lines' names line {wrong[0]} "
                        f"of an output whose lines are 1 to {lines}"
                    )
            found = True
            yield trajectory
    if not found:
        raise PrunerError(f"no tool output has 'kept_lines' in {', '.join(inputs)}")


@contextlib.contextmanager
def open_writer(path: str, first: Record) -> Iterator[Write]:
    """Writes records, with some texts changed, in the format that the `first` was read from."""
    is_table = type(first) is not Record
    if path.lower().endswith(paths.JSON_SUFFIXES if is_table else ".parquet"):
        kind = "Parquet" if is_table else "JSON"
        raise PrunerError(f"{path} is misnamed: the input is {kind}, and so is its result")
    if is_table:
        from jax_pruner.trajectories.parquet import write_table

        with _open_binary_output(path) as binary, write_table(binary, first) as write:
            yield write
    else:
        with open_output(path) as text:
            yield lambda row, texts: text.write(rewrite_source(row.source, texts, row.starts))


@contextlib.contextmanager
def open_input(path: str) -> Iterator[io.TextIOWrapper]:
    with _open_binary_input(path) as binary, _decoded(binary, path) as text:
        yield text


@contextlib.contextmanager
def open_output(path: str) -> Iterator[io.TextIOWrapper]:
    """A file appears only if the block succeeds. It is gzipped if its name says so."""
    with _open_binary_output(path) as binary, contextlib.ExitStack() as stack:
        if path.lower().endswith(".gz"):
            binary = stack.enter_context(gzip.GzipFile("", "wb", 6, binary, mtime=0))
        text = io.TextIOWrapper(binary, **_TEXT)
        stack.callback(text.detach)  # Flushes, and leaves closing to the stream's owner.
        yield text


def _read_rows(path: str, read: Callable[[Any], Trajectory]) -> Iterator[Row]:
    name = paths.name_of(path)
    with _open_binary_input(path) as binary, contextlib.ExitStack() as stack:
        if binary.peek(4)[:4] == b"PAR1":
            from jax_pruner.trajectories.parquet import read_table

            records: Iterator[Record] = read_table(binary)
        else:
            records = read_records(stack.enter_context(_decoded(binary, path)))
        try:
            for record in records:
                trajectory, errors = None, record.errors
                if record.document is not None:
                    try:
                        trajectory = read(record.document)
                    except PrunerError as fault:
                        errors += (f"{record.place}: {fault}",)
                errors = tuple(f"{name}, {error}" for error in errors)
                offset = binary.tell() if binary.seekable() else 0
                yield Row(record, trajectory, errors, f"{name}, {record.place}", offset)
        except PrunerError as fault:
            raise PrunerError(f"{name}, {fault}") from fault


@contextlib.contextmanager
def _open_binary_input(path: str) -> Iterator[Any]:
    with contextlib.ExitStack() as stack:
        # Python aborts on exit if a thread is waiting inside stdin's own buffer.
        raw: Any = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer) if path == PIPE else None
        if raw is None:
            raw = stack.enter_context(storage.to_path(path).open("rb"))
        yield raw if hasattr(raw, "peek") else io.BufferedReader(raw)


@contextlib.contextmanager
def _decoded(binary: Any, path: str) -> Iterator[io.TextIOWrapper]:
    is_gzipped = binary.peek(2)[:2] == b"\x1f\x8b"
    text = io.TextIOWrapper(gzip.GzipFile(fileobj=binary) if is_gzipped else binary, **_TEXT)
    try:
        yield text
    except GZIP_FAULTS as fault:
        raise PrunerError(f"{paths.name_of(path)} is a damaged gzip file: {fault}") from fault


@contextlib.contextmanager
def _open_binary_output(path: str) -> Iterator[Any]:
    if paths.is_stdout(path):
        yield sys.stdout.buffer
    elif (descriptor := paths.descriptor_of(path)) is not None:
        with os.fdopen(os.dup(descriptor), "wb") as stream:  # Reopening it would empty it.
            yield stream
    else:
        with contextlib.ExitStack() as stack:
            is_stream = paths.is_stream(path)
            draft = Path(path) if is_stream else stack.enter_context(storage.staged(path))
            yield stack.enter_context(draft.open("wb"))
