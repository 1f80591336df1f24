"""Trajectory files: plain or gzipped, on disk, in a bucket or on a pipe."""

import contextlib
import gzip
import io
import os
import stat
import sys
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from etils import epath

from jax_pruner import storage
from jax_pruner.errors import PrunerError
from jax_pruner.lines import count_lines
from jax_pruner.trajectories.formats import read_trajectory
from jax_pruner.trajectories.model import Trajectory
from jax_pruner.trajectories.records import Record, read_records

PIPE = "-"
# Bytes that are not UTF-8 survive the round trip, and line ends are not translated.
_TEXT: dict[str, Any] = {"encoding": "utf-8", "errors": "surrogateescape", "newline": "\n"}


class Row(NamedTuple):
    record: Record
    trajectory: Trajectory | None  # None for a broken row, and for the blanks between rows.
    error: str | None  # Names the file, the line and the cause.
    place: str  # The file and line.
    offset: int  # Bytes of the file read so far, for progress.


def read_rows(path: str) -> Iterator[Row]:
    name = "standard input" if path == PIPE else path
    with contextlib.ExitStack() as stack:
        raw: Any = sys.stdin.buffer
        if path != PIPE:
            raw = stack.enter_context(epath.Path(path).open("rb"))
        raw = raw if hasattr(raw, "peek") else io.BufferedReader(raw)
        binary = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        try:
            for record in read_records(io.TextIOWrapper(binary, **_TEXT), _is_message):
                trajectory, error = None, record.error
                if record.document is not None:
                    try:
                        trajectory = read_trajectory(record.document)
                    except PrunerError as fault:
                        error = str(fault)
                place, offset = f"{name}, line {record.line}", raw.tell() if raw.seekable() else 0
                yield Row(record, trajectory, error and f"{place}: {error}", place, offset)
        except PrunerError as fault:
            raise PrunerError(f"{name}, {fault}") from fault
        except (EOFError, zlib.error, gzip.BadGzipFile) as fault:
            raise PrunerError(f"{name} is a damaged gzip file: {fault}") from fault


def read_labelled(paths: Sequence[str]) -> Iterator[Trajectory]:
    """The trajectories that have labels. A broken row or label is an error."""
    found = False
    for path in paths:
        for _, trajectory, error, place, _ in read_rows(path):
            if error:
                raise PrunerError(error)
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
        raise PrunerError(f"no tool output has 'kept_lines' in {', '.join(paths)}")


def size_of(path: str) -> int | None:
    return None if path == PIPE else epath.Path(path).stat().length or None


def pair_with_outputs(inputs: Sequence[str], output: str) -> list[tuple[str, str]]:
    """Where each input's result goes. Refuses whatever would overwrite an input or a result."""
    for path in inputs:
        if path != PIPE and not epath.Path(path).exists():
            raise PrunerError(f"{path} does not exist")
        if path != PIPE and epath.Path(path).is_dir():
            raise PrunerError(f"{path} is a folder: name the files in it")
    targets = [output] * len(inputs)
    if not _is_stream(output) and (len(inputs) > 1 or _is_folder(output)):
        if PIPE in inputs or (epath.Path(output).suffix and not _is_folder(output)):
            raise PrunerError("-o must be a file for a pipe, and a folder for several inputs")
        targets = [str(epath.Path(output) / epath.Path(path).name) for path in inputs]
        if len(set(targets)) < len(targets):
            raise PrunerError(f"two inputs have the same name, and would collide in {output}")
    sources = {_identity(path, sys.stdin) for path in inputs} - {None}
    for target in targets:
        if _identity(target, sys.stdout) in sources:
            raise PrunerError(f"the output {target} is also an input: choose another name")
    return list(zip(inputs, targets, strict=True))


@contextlib.contextmanager
def open_output(path: str) -> Iterator[io.TextIOWrapper]:
    """A file appears only if the block succeeds. It is gzipped if its name says so."""
    with contextlib.ExitStack() as stack:
        binary: Any = sys.stdout.buffer
        if path != PIPE:
            draft = Path(path) if _is_stream(path) else stack.enter_context(storage.staged(path))
            binary = stack.enter_context(draft.open("wb"))
        if path.lower().endswith(".gz"):
            binary = stack.enter_context(gzip.GzipFile("", "wb", 6, binary, mtime=0))
        text = io.TextIOWrapper(binary, **_TEXT)
        stack.callback(text.detach)  # Flushes, and leaves closing to the stream's owner.
        yield text


def _is_folder(path: str) -> bool:
    return path.endswith("/") or epath.Path(path).is_dir()


def _is_stream(path: str) -> bool:
    return path == PIPE or Path(path).is_char_device() or Path(path).is_fifo()


def _identity(path: str, pipe: TextIO) -> object:
    """The same for all names of one regular file, links and redirections included."""
    if storage.is_bucket(path):
        return path
    try:
        status = os.fstat(pipe.fileno()) if path == PIPE else Path(path).stat()
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def _is_message(item: Any) -> bool:
    """Whether an array's first item is part of a trajectory, rather than a whole one."""
    try:
        read_trajectory(item)
    except PrunerError:
        return not (isinstance(item, dict) and "messages" in item)
    return False
