"""Finds the files that arguments name, and where each one's result goes."""

import glob
import itertools
import os
import stat
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from etils import epath

from jax_pruner import storage
from jax_pruner.errors import PrunerError

PIPE = "-"
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj", ".gz")
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj", ".parquet")
_FILE_SUFFIXES = (*_SUFFIXES, ".gz")


def expand(inputs: Sequence[str], skip: Collection[str] = ()) -> dict[str, str]:
    """Each file, in order, with its name within the folder or glob that gave it.

    Folders give their trajectory files at any depth. They and globs leave out what is hidden,
    and what lies at or under the paths in `skip`.
    """
    found: dict[str, str] = {}
    for given in inputs:
        place = epath.Path(given)
        if given == PIPE or (place.exists() and not place.is_dir()):
            found[given] = place.name
            continue
        if place.is_dir():
            base, pattern = place, "**/*"
        elif glob.has_magic(given):
            fixed = len(list(itertools.takewhile(lambda p: not glob.has_magic(p), place.parts)))
            base, pattern = epath.Path(*place.parts[:fixed]), "/".join(place.parts[fixed:])
        else:
            raise PrunerError(f"{given} does not exist")
        root = _absolute(base)
        skipped = [
            path for path in map(_absolute, skip) if path != root and path.is_relative_to(root)
        ]
        names = [
            name
            for name in sorted(_matches(base, pattern))
            if (base != place or name.lower().removesuffix(".gz").endswith(_SUFFIXES))
            and not any((root / name).is_relative_to(path) for path in skipped)
        ]
        if not names and base == place:
            raise PrunerError(f"{given} holds no file that ends in {', '.join(_SUFFIXES)}")
        if not names:
            raise PrunerError(f"{given} matches no file")
        found |= {str(base / name): name for name in names}
    return found


def pair_with_outputs(
    inputs: Sequence[str], output: str, reads: Sequence[str] = (), writes: Sequence[str] = ()
) -> dict[str, str]:
    """Where each input file's result goes. The job also `reads` and `writes` those other files.

    Refuses whatever would overwrite something that is read, or write one file twice.
    """
    is_folder = output.endswith("/") or epath.Path(output).is_dir()
    may_be_folder = is_folder or not (is_stream(output) or output.lower().endswith(_FILE_SUFFIXES))
    names = expand(inputs, skip=[*reads, output] if may_be_folder else reads)
    was_named = list(names) == list(inputs)
    if may_be_folder and PIPE not in names and (is_folder or len(names) > 1 or not was_named):
        targets = {path: str(epath.Path(output) / name) for path, name in _distinct(names).items()}
    elif output == os.devnull or (len(names) == 1 and not is_folder):
        targets = dict.fromkeys(names, output)
    else:
        raise PrunerError("-o must name a file for a pipe, and a folder for several inputs")
    sources = {_identity(path, sys.stdin) for path in [*names, *reads]} - {None}
    written = set()
    for target in [*targets.values(), *writes]:
        if _identity(target, sys.stdout) in sources:
            raise PrunerError(
                f"{target} is also an input, and is never replaced: choose another name"
            )
        if target != PIPE and epath.Path(target).is_dir():
            raise PrunerError(f"{target} is a folder, where a file was to be written")
        if (place := _absolute(target)) in written and target != os.devnull:
            raise PrunerError(f"two results would both be written to {target}")
        written.add(place)
    return targets


def name_of(path: str) -> str:
    return "standard input" if path == PIPE else path


def size_of(path: str) -> int:
    return 0 if path == PIPE else epath.Path(path).stat().length


def is_stream(path: str) -> bool:
    return path == PIPE or Path(path).is_char_device() or Path(path).is_fifo()


def _matches(base: epath.Path, pattern: str) -> Iterable[str]:
    if not storage.is_bucket(base):
        names = glob.glob(pattern, root_dir=base, recursive=True)  # noqa: PTH207 (skips dot files)
        return [name for name in names if (base / name).is_file()]
    import fsspec  # epath's own glob has no `**`.

    files, root = fsspec.url_to_fs(str(base))
    entries = files.glob(f"{root}/{pattern}", detail=True)
    files.invalidate_cache()  # Or files that other hosts write later would seem not to exist.
    names = [path[len(root) + 1 :] for path, entry in entries.items() if entry["type"] == "file"]
    return [name for name in names if "/." not in f"/{name}"]


def _distinct(names: Mapping[str, str]) -> Mapping[str, str]:
    """Files of one name keep the folders that tell them apart."""
    if len(set(names.values())) == len(names):
        return names
    places = {path: _absolute(path).as_posix().replace("://", "/") for path in names}
    common = os.path.commonpath([f"/{place}" for place in places.values()])
    return {path: os.path.relpath(f"/{place}", common) for path, place in places.items()}


def _absolute(path: epath.PathLike) -> epath.Path:
    return epath.Path(path if storage.is_bucket(path) else Path(path).resolve())


def _identity(path: str, pipe: TextIO) -> object:
    """The same for all names of one regular file, links and redirections included."""
    if storage.is_bucket(path):
        return epath.Path(path)
    try:
        status = os.fstat(pipe.fileno()) if path == PIPE else Path(path).stat()
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
