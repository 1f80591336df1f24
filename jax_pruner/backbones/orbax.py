"""A backbone as Orbax checkpoints: one per shard, each a flat dict under Hugging Face's names.

Orbax takes seconds to import and reads whole trees, so tensors are read with TensorStore, in
which it keeps them.
"""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import tensorstore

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
        self.weight_map = Index.read(folder / INDEX).weight_map
        self._folder = folder
        # Each shard's table of contents is cached, and no tensor.
        self._context = tensorstore.Context({"cache_pool#tables": {"total_bytes_limit": 2**24}})
        self._open_shard = functools.cache(self._shard)
        self._open_tensor = functools.lru_cache(maxsize=64)(self._tensor)

    def shape(self, key: str) -> tuple[int, ...]:
        with self._naming_damage(key):
            return self._open_tensor(key).shape

    def read(self, key: str, part: tuple[slice, ...]) -> np.ndarray:
        with self._naming_damage(key):
            return self._open_tensor(key)[part].read().result()

    def _shard(self, name: str) -> tensorstore.KvStore:
        if not (self._folder / name).is_dir():
            raise PrunerError(f"{self._folder} has no {name}")
        files = {"driver": "file", "path": f"{self._folder / name / _ITEM}/"}
        spec = {"driver": "ocdbt", "base": files, "cache_pool": "cache_pool#tables"}
        return tensorstore.KvStore.open(spec, context=self._context).result()

    def _tensor(self, key: str) -> tensorstore.TensorStore:
        spec = {"driver": "zarr3", "fill_missing_data_reads": False}  # Lost data are not zeros.
        place = self._open_shard(self.weight_map[key]) / f"{key}/"
        return tensorstore.open(
            spec, kvstore=place, read=True, recheck_cached=False, context=self._context
        ).result()

    @contextlib.contextmanager
    def _naming_damage(self, key: str) -> Iterator[None]:
        try:
            yield
        except PrunerError:
            raise
        except ValueError as error:
            shard, status = self._folder / self.weight_map[key], str(error).partition(":")[0]
            raise PrunerError(
                f"{shard} is truncated or damaged: reading {key} failed with {status}"
            ) from error
