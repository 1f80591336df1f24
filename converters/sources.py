"""Finds a head in any format: in a folder, in one file, in a bucket or on the Hub."""

import os
from pathlib import Path
from typing import Any

from jax_pruner import storage
from jax_pruner.errors import PrunerError
from jax_pruner.heads.manifest import MANIFEST, WEIGHTS, Manifest, packaged
from jax_pruner.heads.saving import load_head
from jax_pruner.hub import ModelFiles

from . import layout
from .formats import common, paper, pretrained, pt2, weights

NATIVE = "jax-pruner"
# The first of these that a folder has tells its format.
_MARKERS = (MANIFEST, paper.CONFIG, pt2.FILE, common.CONFIG, paper.FILE, weights.FILE)


class NotAHeadError(PrunerError):
    pass


def locate(source: str | os.PathLike[str]) -> str:
    """Finds a packaged head by its name. A file that cannot stand alone means its folder."""
    if not (path := Path(source)).exists():
        return os.fspath(packaged(source))
    if path.is_file() and path.name in (*_MARKERS, WEIGHTS) and path.name != pt2.FILE:
        stands_alone = path.suffix == ".safetensors" and weights.config_inside(path) is not None
        return os.fspath(source if stands_alone else path.parent)
    return os.fspath(source)


def read_contents(source: str | os.PathLike[str]) -> common.Contents:
    source = locate(source)
    if storage.is_bucket(source):
        return _read_native(source)
    if (path := Path(source)).is_file():
        if path.suffix.lower() == ".pt2":
            return pt2.read(path)
        if path.suffix.lower() == ".safetensors":
            return _read_safetensors(path, None)
        raise PrunerError(f"{source} is not a head: name a folder, or a .pt2 or .safetensors file")

    files, marker = _open(source)
    if marker == MANIFEST:
        files.path(WEIGHTS)
        return _read_native(str(files.folder))
    if marker in (paper.CONFIG, paper.FILE) or (files.folder / paper.FILE).exists():
        settings = files.json(paper.CONFIG)
        return paper.read(files.path(paper.FILE), settings)
    config = files.json(common.CONFIG) if files.find(common.CONFIG) else None
    if config is not None and not (isinstance(config, dict) and common.MANIFEST_KEY in config):
        raise NotAHeadError(f"{source} is not a head: its {common.CONFIG} describes something else")
    if config is not None:  # Or its faults would be blamed on the weights.
        Manifest.from_json(config[common.MANIFEST_KEY], files.path(common.CONFIG))
    if marker == pt2.FILE:
        return pt2.read(files.path(pt2.FILE), config)
    if not files.find(weights.FILE):
        raise PrunerError(f"{source} has neither {weights.FILE} nor {pt2.FILE}")
    return _read_safetensors(files.path(weights.FILE), config)


def _read_safetensors(path: Path, config: Any) -> common.Contents:
    if not isinstance(config := config or weights.config_inside(path), dict):
        raise PrunerError(f"{path} is not an exported head: it does not say what it reads")
    return (pretrained if "auto_map" in config else weights).read(path, config)


def _open(source: str) -> tuple[ModelFiles, str]:
    if Path(source).is_dir():
        for marker in _MARKERS:
            if Path(source, marker).is_file():
                return ModelFiles.open(source), marker
        raise NotAHeadError(
            f"{source} is not a head: it has no {MANIFEST}, {paper.CONFIG} or {common.CONFIG}"
        )
    failure = None
    for marker in _MARKERS[:4]:
        try:
            return ModelFiles.open(source, known_by=marker), marker
        except PrunerError as error:  # Offline, a later one may yet be in the cache.
            failure = failure or error
    assert failure is not None
    raise failure


def _read_native(folder: str) -> common.Contents:
    head, manifest = load_head(folder)
    source = f"{folder}/{WEIGHTS}"
    tensors, _ = layout.select(layout.to_torch(head), str, manifest.architecture, source)
    return common.Contents(NATIVE, source, tensors, [], manifest.architecture, manifest)
