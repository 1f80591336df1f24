"""A backbone as Orbax checkpoints: one per shard, each a flat dict under Hugging Face's names.

Orbax takes seconds to import and reads whole trees, so tensors are read with TensorStore, in
which it keeps them.
"""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore
from etils import epath

from jax_pruner.errors import PrunerError
from jax_pruner.settings import Stored

INDEX = "model.orbax.index.json"
_ITEM = "state"
_CHUNK_BYTES = 16 * 2**20  # The least that a host reads, when it needs only part of a tensor.


class Index(Stored):
    FORMAT = "jax-pruner backbone"
    VERSION = 1

    weight_map: dict[str, str]  # Each tensor's shard.


def save_shard(path: Path, tensors: Mapping[str, np.ndarray]) -> None:
    from orbax.checkpoint import v1 as ocp

    context = ocp.Context()
    context.array.saving.use_ocdbt = context.array.saving.use_zarr3 = True
    context.array.saving.use_compression = False
    context.array.saving.storage_options.chunk_byte_size = _CHUNK_BYTES
    with context:
        ocp.save(path, dict(tensors), checkpointable_name=_ITEM)


class Shards:
    def __init__(self, folder: Path) -> None:
        self.weight_map = Index.read(epath.Path(folder, INDEX)).weight_map
        self._folder = folder
        self._context = tensorstore.Context({"cache_pool#tree": {"total_bytes_limit": 2**26}})

    def shape(self, key: str) -> tuple[int, ...]:
        with self._opened(key) as tensor:
            return tensor.shape

    def read(self, key: str, part: tuple[slice, ...]) -> np.ndarray:
        with self._opened(key) as tensor:
            return tensor[part].read().result()

    @contextlib.contextmanager
    def _opened(self, key: str) -> Iterator[Any]:
        shard = self._folder / self.weight_map[key]
        if not shard.is_dir():
            raise PrunerError(f"{self._folder} has no {self.weight_map[key]}")
        base = {"driver": "file", "path": f"{shard / _ITEM}/"}
        spec = {
            "driver": "zarr3",
            "kvstore": {
                "driver": "ocdbt",
                "base": base,
                "path": key,
                "cache_pool": "cache_pool#tree",
            },
            "fill_missing_data_reads": False,  # Or lost data would read as zeros.
        }
        try:
            yield tensorstore.open(spec, read=True, context=self._context).result()
        except ValueError as error:
            status = str(error).partition(":")[0]
            raise PrunerError(
                f"{shard} is truncated or damaged: reading {key} failed with {status}"
            ) from error
