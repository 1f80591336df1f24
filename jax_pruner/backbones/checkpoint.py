"""Tensors in a Hugging Face safetensors checkpoint, read one at a time."""

import hashlib
from collections.abc import KeysView

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from safetensors import SafetensorError, safe_open

from jax_pruner.errors import PrunerError
from jax_pruner.hub import ModelFiles

_SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"


class Checkpoint:
    """Names omit the `model.` prefix. A shard is downloaded when it is first read."""

    def __init__(self, files: ModelFiles) -> None:
        self._files = files
        if files.find(_SINGLE):
            with self._open(_SINGLE) as shard:
                shards = dict.fromkeys(shard.keys(), _SINGLE)
        elif files.find(_INDEX):
            shards = files.json(_INDEX)["weight_map"]
        else:
            raise PrunerError(f"{files.name} has neither {_SINGLE} nor {_INDEX}")
        self._places = {key.removeprefix("model."): (file, key) for key, file in shards.items()}

    @property
    def names(self) -> KeysView[str]:
        return self._places.keys()

    def read(self, name: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
        if name not in self._places:
            raise PrunerError(f"{self._files.name} lacks tensor {name}")
        file, key = self._places[name]
        with self._open(file) as shard:
            if key not in shard.keys():  # noqa: SIM118  (not a dict)
                raise PrunerError(f"{self._files.name}: {file} lacks tensor {key}")
            tensor = shard.get_tensor(key)
        if shape is not None and tensor.shape != shape:
            raise PrunerError(
                f"{self._files.name}: tensor {key} has shape {tensor.shape}, "
                f"but the config calls for {shape}"
            )
        return tensor

    def fingerprint(self) -> str:
        """Tells fine-tunes apart by their first norms, which quantising or cutting leaves alone."""
        names = ("layers.0.input_layernorm.weight", "layers.0.post_attention_layernorm.weight")
        values = np.concatenate([self.read(name) for name in names]).astype("<f4")
        return hashlib.sha256(values.tobytes()).hexdigest()[:16]

    def _open(self, file: str) -> safe_open:
        try:
            return safe_open(self._files.path(file), framework="numpy")
        except SafetensorError as error:
            raise PrunerError(f"{self._files.name}: {file} is damaged: {error}") from error
