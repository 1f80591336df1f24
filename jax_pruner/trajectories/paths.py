"""Finds the files that arguments name, and where each one's result goes."""

import errno
import glob
import heapq
import os
import stat
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, TextIO

from jax_pruner import storage
from jax_pruner.errors import PrunerError
from jax_pruner.storage import Place, to_path

PIPE = "-"
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj", ".gz")
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj", ".parquet")
_FILE_SUFFIXES = (*_SUFFIXES, ".gz")
_MOST_LINKS = 40


def expand(inputs: Sequence[str], skip: Collection[str] = ()) -> dict[str, str]:
    """Each file, in order, with its name within the folder or glob that gave it.

    Folders give their trajectory files at any depth. They and globs leave out what is hidden,
    what lies at or under the paths in `skip`, and further links to a file that they have given.
    """
    found: dict[str, str] = {}
    for given in inputs:
        place = to_path(given)
        if given == PIPE or (place.exists() and not place.is_dir()):
            found[given] = place.name
            continue
        if place.is_dir():
            base, pattern = place, "**/*"
        elif glob.has_magic(given):
            base = next(parent for parent in place.parents if not glob.has_magic(str(parent)))
            pattern = "/".join(place.parts[len(base.parts) :])
        else:
            raise PrunerError(
                f"{given} {'is a broken link' if _is_link(given) else 'does not exist'}"
            )
        root = _absolute(base)
        skipped = [
            path for path in map(_absolute, skip) if path != root and path.is_relative_to(root)
        ]
        names = [
            name
            for name in _matches(base, pattern)
            if (base != place or name.lower().removesuffix(".gz").endswith(_SUFFIXES))
            and not any((root / name).is_relative_to(path) for path in skipped)
        ]
        # Of several names for one file, the one that is no link is kept.
        names.sort(key=lambda name: (_is_link(base / name), name), reverse=True)
        names = sorted({_absolute(base / name): name for name in names}.values())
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
    is_folder = output.endswith("/") or to_path(output).is_dir()
    may_be_folder = is_folder or not (is_stream(output) or output.lower().endswith(_FILE_SUFFIXES))
    names = expand(inputs, skip=[*reads, output] if may_be_folder else reads)
    was_named = list(names) == list(inputs)
    if may_be_folder and PIPE not in names and (is_folder or len(names) > 1 or not was_named):
        targets = {path: str(to_path(output) / name) for path, name in _distinct(names).items()}
    elif output == os.devnull or (len(names) == 1 and not is_folder):
        targets = dict.fromkeys(names, output)
    else:
        raise PrunerError("-o must name a file for a pipe, and a folder for several inputs")
    sources = {_identity(path, sys.stdin) for path in [*names, *reads]} - {None}
    written = set()
    for target in [*targets.values(), *writes]:
        _refuse_link_loop(target)
        if _identity(target, sys.stdout) in sources:
            raise PrunerError(
                f"{target} is also an input, and is never replaced: choose another name"
            )
        if target != PIPE and to_path(target).is_dir():
            raise PrunerError(f"{target} is a folder, where a file was to be written")
        if (
            place := PIPE if is_stdout(target) else _absolute(target)
        ) in written and target != os.devnull:
            raise PrunerError(f"two results would both be written to {target}")
        written.add(place)
    return targets


def name_of(path: str) -> str:
    return "standard input" if path == PIPE else path


def size_of(path: str) -> int:
    """In bytes; 0 for a pipe or a broken link."""
    return to_path(path).stat().st_size if path != PIPE and to_path(path).is_file() else 0


def is_stream(path: str) -> bool:
    """Whether it is read or written in order, and can be neither reopened nor replaced."""
    if path == PIPE or descriptor_of(path) is not None:
        return True
    return Path(path).is_char_device() or Path(path).is_fifo()


def is_stdout(path: str) -> bool:
    return path == PIPE or descriptor_of(path) == 1


def descriptor_of(name: str) -> int | None:
    """The open file that a name such as /dev/stdout stands for, whatever the shell made of it."""
    path, descriptors = Path(name), Path("/dev/fd").resolve()
    for _ in range(_MOST_LINKS):
        if path.name.isdecimal() and path.parent.resolve() == descriptors:
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _is_link(place: Place) -> bool:
    return not storage.is_bucket(place) and Path(place).is_symlink()


def _refuse_link_loop(target: str) -> None:
    try:
        if _is_link(target):
            Path(target).stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise PrunerError(f"{target} is a link that leads back to itself") from None


def _matches(base: Path, pattern: str) -> list[str]:
    """The files under `base` that match, by their names within it. Hidden ones are left out."""
    if storage.is_bucket(base):
        remote: Any = base
        root = remote.path.rstrip("/")
        entries = remote.fs.glob(f"{root}/{pattern}", detail=True)
        names = [path[len(root) + 1 :] for path, e in entries.items() if e["type"] == "file"]
        return [name for name in names if "/." not in f"/{name}"]
    if "**" in pattern:
        return [name for name in _walk(base) if PurePosixPath(name).full_match(pattern)]
    names = glob.glob(pattern, root_dir=base)  # noqa: PTH207 (Path.glob includes hidden files)
    return [name for name in names if _is_file_or_broken(base / name)]


def _walk(base: Path) -> Iterator[str]:
    """Follows links to folders, but enters each folder once, by the path with the fewest links."""
    waiting, entered = [(0, "")], set[Path]()
    while waiting:
        links, prefix = heapq.heappop(waiting)
        if (folder := (base / prefix).resolve()) in entered:
            continue
        entered.add(folder)
        for path in folder.iterdir():
            if path.name.startswith("."):
                continue
            if path.is_dir():
                heapq.heappush(waiting, (links + path.is_symlink(), f"{prefix}{path.name}/"))
            elif _is_file_or_broken(path):
                yield prefix + path.name


def _is_file_or_broken(path: Path) -> bool:
    """A broken link is given too, so that reading it fails by name."""
    return path.is_file() or not path.exists()


def _distinct(names: Mapping[str, str]) -> Mapping[str, str]:
    """Files of one name keep the folders that tell them apart."""
    if len(set(names.values())) == len(names):
        return names
    places = {path: str(_absolute(path)).replace(os.sep, "/").replace("://", "/") for path in names}
    common = os.path.commonpath([f"/{place}" for place in places.values()])
    return {path: os.path.relpath(f"/{place}", common) for path, place in places.items()}


def _absolute(path: Place) -> Path:
    return to_path(path) if storage.is_bucket(path) else Path(path).resolve()


def _identity(path: str, pipe: TextIO) -> object:
    """The same for all names of one regular file, links and redirections included."""
    if storage.is_bucket(path):
        return to_path(path)
    try:
        status = os.fstat(pipe.fileno()) if path == PIPE else Path(path).stat()
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
