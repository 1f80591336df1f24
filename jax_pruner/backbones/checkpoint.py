"""Tensors in a checkpoint, of Hugging Face's safetensors or of Orbax, read one at a time."""

import json
import threading
from collections.abc import KeysView
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open

from jax_pruner.backbones import identity, orbax
from jax_pruner.errors import PrunerError
from jax_pruner.hub import ModelFiles

Part = tuple[slice, ...]

_SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
_DTYPES = {
    "F64": np.float64,
    "F32": np.float32,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}


class Place(NamedTuple):
    shard: str
    key: str  # The tensor's name there, with any `model.` prefix.


class Checkpoint:
    """Names omit the `model.` prefix. A shard is downloaded when it is first read."""

    def __init__(self, files: ModelFiles) -> None:
        self.name = files.name
        self._files, self._lock = files, threading.Lock()
        self._headers: dict[str, tuple[int, dict[str, Any]]] = {}
        self._orbax = None
        if files.find(_SINGLE):
            shards = dict.fromkeys(self._header(_SINGLE)[1], _SINGLE)
        elif files.find(INDEX):
            shards = files.json(INDEX).get("weight_map", {})
        elif files.revision is None and files.find(orbax.INDEX):
            self._orbax = orbax.Shards(files.folder)
            shards = self._orbax.weight_map
        else:
            raise PrunerError(f"{files.name} has neither {_SINGLE} nor {INDEX}")
        self.format = "orbax" if self._orbax else "safetensors"
        self.places = {key.removeprefix("model."): Place(file, key) for key, file in shards.items()}

    @property
    def names(self) -> KeysView[str]:
        return self.places.keys()

    def read(self, name: str, shape: tuple[int, ...] | None = None, part: Part = ()) -> np.ndarray:
        """A read-only map of a tensor, or of `part` of it. Only what is touched is read."""
        self.check(name, shape)
        file, key = self.places[name]
        if self._orbax:
            return self._orbax.read(key, part)
        start, entries = self._header(file)
        dtype, found = entries[key]["dtype"], tuple(entries[key]["shape"])
        if dtype not in _DTYPES:
            raise PrunerError(f"{self.name}: tensor {key} has type {dtype}, which is not supported")
        # The safetensors library cannot hand FP8 to NumPy.
        offset = start + entries[key]["data_offsets"][0]
        tensor = np.memmap(self._files.path(file), _DTYPES[dtype], "r", offset, found)
        return np.asarray(tensor)[part]

    def check(self, name: str, shape: tuple[int, ...] | None = None) -> None:
        """Refuses a tensor that is absent or of another shape, without reading it."""
        if name not in self.places:
            raise PrunerError(f"{self.name} lacks tensor {name}")
        file, key = self.places[name]
        if self._orbax:
            found = self._orbax.shape(key)
        elif key in (entries := self._header(file)[1]):
            found = tuple(entries[key]["shape"])
        else:
            raise PrunerError(f"{self.name}: {file} lacks tensor {key}")
        if shape is not None and found != shape:
            raise PrunerError(
                f"{self.name}: tensor {key} has shape {found}, but the config calls for {shape}"
            )

    def fingerprint(self) -> str:
        return identity.fingerprint(self.read)

    def layer_digests(self, depth: int) -> tuple[str, ...]:
        return identity.layer_digests(self.read, self.names, depth)

    def _header(self, file: str) -> tuple[int, dict[str, Any]]:
        """Where a shard's data start, and its table of tensors."""
        with self._lock:
            if file not in self._headers:
                path = self._files.path(file)
                try:  # Opening checks the table against the file.
                    with safe_open(path, framework="numpy"), path.open("rb") as stream:
                        size = int.from_bytes(stream.read(8), "little")
                        entries = json.loads(stream.read(size))
                except SafetensorError as error:
                    raise self._files.error(file, f"is damaged: {error}") from error
                entries.pop("__metadata__", None)
                self._headers[file] = (8 + size, entries)
            return self._headers[file]


def has_weights(files: ModelFiles) -> bool:
    """Whether any are on this machine already."""
    return any((files.folder / name).is_file() for name in (_SINGLE, INDEX, orbax.INDEX))
