"""Tensors in a Hugging Face safetensors checkpoint, read one at a time."""

import hashlib
import json
import threading
from collections.abc import KeysView
from typing import Any

import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open

from jax_pruner.errors import PrunerError
from jax_pruner.hub import ModelFiles

Part = tuple[slice, ...]

_SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_DTYPES = {
    "F64": np.float64,
    "F32": np.float32,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}


class Checkpoint:
    """Names omit the `model.` prefix. A shard is downloaded when it is first read."""

    def __init__(self, files: ModelFiles) -> None:
        self.name = files.name
        self._files, self._lock = files, threading.Lock()
        self._headers: dict[str, tuple[int, dict[str, Any]]] = {}
        if files.find(_SINGLE):
            shards = dict.fromkeys(self._header(_SINGLE)[1], _SINGLE)
        elif files.find(_INDEX):
            shards = files.json(_INDEX).get("weight_map", {})
        else:
            raise PrunerError(f"{files.name} has neither {_SINGLE} nor {_INDEX}")
        self._places = {key.removeprefix("model."): (file, key) for key, file in shards.items()}

    @property
    def names(self) -> KeysView[str]:
        return self._places.keys()

    def read(self, name: str, shape: tuple[int, ...] | None = None, part: Part = ()) -> np.ndarray:
        """A read-only map of a tensor, or of `part` of it. Only what is touched is read."""
        if name not in self._places:
            raise PrunerError(f"{self.name} lacks tensor {name}")
        file, key = self._places[name]
        start, entries = self._header(file)
        if key not in entries:
            raise PrunerError(f"{self.name}: {file} lacks tensor {key}")
        dtype, found = entries[key]["dtype"], tuple(entries[key]["shape"])
        if shape is not None and found != shape:
            raise PrunerError(
                f"{self.name}: tensor {key} has shape {found}, but the config calls for {shape}"
            )
        if dtype not in _DTYPES:
            raise PrunerError(f"{self.name}: tensor {key} has type {dtype}, which is not supported")
        # The safetensors library cannot hand FP8 to NumPy.
        offset = start + entries[key]["data_offsets"][0]
        tensor = np.memmap(self._files.path(file), _DTYPES[dtype], "r", offset, found)
        return np.asarray(tensor)[part]

    def fingerprint(self) -> str:
        """Tells fine-tunes apart by their first norms, which quantising or cutting leaves alone."""
        names = ("layers.0.input_layernorm.weight", "layers.0.post_attention_layernorm.weight")
        values = np.concatenate([self.read(name) for name in names]).astype("<f4")
        return hashlib.sha256(values.tobytes()).hexdigest()[:16]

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
                    raise PrunerError(f"{self.name}: {file} is damaged: {error}") from error
                entries.pop("__metadata__", None)
                self._headers[file] = (8 + size, entries)
            return self._headers[file]
