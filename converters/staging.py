"""Makes a conversion's result appear whole or not at all, and replaces nothing unasked."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from jax_pruner import storage
from jax_pruner.errors import PrunerError

# Left from an earlier result, these could be read in place of the new one.
_STALE = (
    *("head.json", "head.safetensors", "head.pt2", "model_config.json", "best_model.pt"),
    *("model.safetensors", "model.*.index.json", "model-?????-of-?????*", "jax_pruner_*.py"),
    "chat_template.jinja",
)


@contextlib.contextmanager
def staged(
    out: str | os.PathLike[str], source: object, overwrite: bool, only: str | None = None
) -> Iterator[Path]:
    """Yields an empty folder, whose contents go to `out` if the block succeeds.

    With `only`, that one file becomes `out`. In a folder that is overwritten, files that have
    nothing to do with a model, such as `.git`, stay.
    """
    target = _checked(out, str(source), overwrite, is_file=only is not None)
    # On the target's own file system, even where that is a mount point, so that renaming works.
    nearest = next(path for path in (target, *target.parents) if path.is_dir())
    with tempfile.TemporaryDirectory(".partial", ".", nearest) as scratch:
        draft, replaced = Path(scratch, "new", target.name), Path(scratch, "replaced")
        draft.mkdir(parents=True)
        yield draft
        for path in draft.rglob("*"):
            if path.is_file():
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
        if target == nearest:
            replaced.mkdir()
            _fill(target, draft, replaced)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            (draft / only if only else draft).replace(target)


def _checked(out: str | os.PathLike[str], source: str, overwrite: bool, is_file: bool) -> Path:
    if storage.is_bucket(out):
        raise PrunerError(f"{out} is not on this machine: convert to a folder, then copy that")
    target, origin = Path(out).resolve(), Path(source).resolve()
    pairs = ((target, origin), (origin, target))
    if target == origin or any(file.is_file() and file.parent == folder for file, folder in pairs):
        raise PrunerError(f"{out} overlaps the source: choose another place")
    if target.exists() and target.is_dir() == is_file:
        found, wanted = ("folder", "file") if is_file else ("file", "folder")
        raise PrunerError(f"{out} is a {found}, and the result is a {wanted}")
    if blocking := [path for path in target.parents if path.is_file()]:
        raise PrunerError(f"{out} cannot be made: {blocking[0]} is a file")
    if not overwrite and target.exists() and (is_file or any(target.iterdir())):
        raise PrunerError(f"{out} already exists: choose another place, or pass --overwrite")
    return target


def _fill(target: Path, draft: Path, replaced: Path) -> None:
    """Swaps files by renaming, and swaps them back if that is interrupted."""
    new = sorted(draft.iterdir())
    old = {path for pattern in _STALE for path in target.glob(pattern)}
    old |= {target / path.name for path in new if os.path.lexists(target / path.name)}
    moves = [(path, replaced / path.name) for path in old]
    moves += [(path, target / path.name) for path in new]
    with contextlib.ExitStack() as undo:
        for here, there in moves:
            here.rename(there)
            undo.callback(there.rename, here)
        undo.pop_all()
