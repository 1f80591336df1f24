"""Writing to folders and buckets so that results appear whole or not at all."""

import contextlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from etils import epath


def is_bucket(path: epath.PathLike) -> bool:
    return "://" in os.fspath(path)


@contextlib.contextmanager
def staged(target: epath.PathLike) -> Iterator[Path]:
    """Yields a local path to write; that file becomes `target` if the block succeeds."""
    if is_bucket(target):
        with tempfile.TemporaryDirectory() as folder:
            yield (draft := Path(folder, "draft"))
            epath.Path(draft).copy(target, overwrite=True)  # An upload is atomic.
        return
    target = Path(target).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name[:64]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: epath.Path) -> None:
    """Clears what killed processes left behind. Nobody may be writing in `folder`."""
    for path in folder.iterdir():
        if path.name.startswith(".") and path.suffix == ".partial":
            path.unlink()


def write_json(path: epath.PathLike, value: Any) -> None:
    with staged(path) as draft:
        draft.write_text(json.dumps(value, indent=2) + "\n")
