"""What the formats share."""

import importlib.util
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from jax_pruner import storage
from jax_pruner.errors import PrunerError
from jax_pruner.heads.manifest import Architecture, Manifest

from .. import layout
from ..bundling import write_bundle
from ..kinds import KINDS

CONFIG = "config.json"
# Every format keeps the head's manifest under this key, so that nothing is lost on the way back.
MANIFEST_KEY = "jax_pruner"
_PRUNER_SOURCE = '''"""`load(engine)` and `hints(messages)`, for the head in this folder."""

import functools
from pathlib import Path

from .jax_pruner_code import import_module

_runtime = import_module("converters.runtime.pruner")
load = functools.partial(_runtime.load_from, Path(__file__).parent)
hints = functools.partial(_runtime.hints_from, Path(__file__).parent)
'''


@dataclass(frozen=True)
class Contents:
    """A head as it was found. Its tensors are whole, and have PyTorch's names and axes."""

    format: str
    source: str
    tensors: layout.Tensors
    unknown: list[str]  # Other tensors in its file.
    architecture: Architecture
    manifest: Manifest | None  # None for the paper's own heads, which name no backbone.
    training: dict[str, Any] = field(default_factory=dict)  # What they record in its place.

    @property
    def width(self) -> int:
        return self.tensors[KINDS[self.architecture.kind].sized_by].shape[-1]


def config_of(manifest: Manifest) -> dict[str, Any]:
    options = KINDS[manifest.architecture.kind].options(manifest.architecture)
    arguments = {"width": manifest.reads.width, **options}
    return {"head": arguments, MANIFEST_KEY: manifest.to_json()}


def write_companions(folder: Path, config: dict[str, Any]) -> None:
    """What an engine needs besides weights: the config, and code that makes the head's inputs."""
    storage.write_json(folder / CONFIG, config)
    write_bundle(folder, "converters.runtime.pruner")
    (folder / "pruner.py").write_text(_PRUNER_SOURCE)


def contents_of(
    name: str,
    source: str,
    config: Any,
    stored: Mapping[str, np.ndarray],
    stored_name: Callable[[str], str] = str,
) -> Contents:
    """Checks a file's tensors against the config that `config_of` made for them."""
    manifest = Manifest.from_json(isinstance(config, dict) and config.get(MANIFEST_KEY), source)
    tensors, unknown = layout.select(stored, stored_name, manifest.architecture, source)
    return Contents(name, source, tensors, unknown, manifest.architecture, manifest)


def parse_json(text: str | bytes, source: object) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise PrunerError(f"{source} is not valid JSON: {error}") from error


def damaged(path: Path, cause: object) -> PrunerError:
    with path.open("rb") as file:
        if file.read(32).startswith(b"version https://git-lfs"):
            return PrunerError(f"{path} is a Git LFS pointer, not weights: run `git lfs pull`")
    return PrunerError(f"{path} is truncated or damaged: {' '.join(str(cause).split())}")


def require(package: str, purpose: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise PrunerError(f"{purpose} needs {package}: pip install 'jax-pruner[convert]'")


def as_torch(tensors: Mapping[str, np.ndarray], dtype: str = "float32") -> dict[str, Any]:
    import torch

    return {
        name: torch.tensor(x).to(
            torch.float32 if name in layout.ALWAYS_FLOAT32 else getattr(torch, dtype)
        )
        for name, x in tensors.items()
    }
