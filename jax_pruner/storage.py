"""Paths on disks and in buckets, and writing files that appear whole or not at all."""

import contextlib
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import filelock

from jax_pruner.errors import PrunerError

type Place = str | os.PathLike[str]


def is_bucket(place: Place) -> bool:
    return "://" in str(place)


def to_path(place: Place) -> Path:
    """A `pathlib` path. One in a bucket has the same methods, through fsspec."""
    if not is_bucket(place):
        return Path(place)
    from upath import UPath  # Exports carry this module without it, and open no bucket.

    # With cached listings, a file that another host writes would seem not to exist.
    return cast(Path, UPath(str(place), use_listings_cache=False))


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "jax-pruner"


def hidden_beside(target: Path, suffix: str) -> Path:
    """A hidden name for something that belongs to `target`, short enough for any file system."""
    name = target.name
    if len(encoded := os.fsencode(name)) > 200:
        name = f"{name[:40]}-{zlib.crc32(encoded):08x}"
    return target.with_name(f".{name}.{suffix}")


@contextlib.contextmanager
def locked(lock_file: Path, subject: Place) -> Iterator[None]:
    """Refuses to start while another process holds the lock. A killed process holds none."""
    lock = filelock.FileLock(lock_file, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise PrunerError(
            f"another job is writing {subject}: wait for it, or choose another name"
        ) from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # Windows cannot remove an open file.
            lock_file.unlink()
        lock.release()


@contextlib.contextmanager
def staged(place: Place) -> Iterator[Path]:
    """Yields a local draft to write, which replaces the file at `place` if the block succeeds.

    A draft's name is fixed, so the next run replaces one that a killed run left behind.
    """
    if is_bucket(place):
        with tempfile.TemporaryDirectory() as folder:
            yield (draft := Path(folder, "draft"))
            remote: Any = to_path(place)
            remote.fs.put_file(str(draft), remote.path)  # An upload is atomic.
        return
    target = Path(place).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = hidden_beside(target, "partial")
    with locked(hidden_beside(target, "lock"), place):
        try:
            draft.unlink(missing_ok=True)
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def write_json(place: Place, value: Any, indent: int | None = 2) -> None:
    with staged(place) as draft:
        draft.write_text(json.dumps(value, indent=indent) + "\n")
