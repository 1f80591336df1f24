"""The feature store: hidden states of labelled outputs, in ArrayRecord shards.

plan.json                            what is being extracted; written first
shard-00000.layer-20.array_record    one safetensors record per output
shard-00000.json                     the shard's index; written after its records
features.json                        the same as plan.json; written when every shard is there
"""

import contextlib
import json
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import safetensors.numpy
from array_record.python.array_record_data_source import ArrayRecordDataSource
from array_record.python.array_record_module import ArrayRecordWriter
from etils import epath
from jaxtyping import Bool, Float, Int

from jax_pruner import storage
from jax_pruner.errors import PrunerError
from jax_pruner.head.spec import StateSpec
from jax_pruner.settings import Stored

PLAN, MANIFEST = "plan.json", "features.json"


class Example(NamedTuple):
    """One labelled output."""

    states: Float[np.ndarray, "T L D"]  # float16
    lines: Int[np.ndarray, "T"]  # Each token's line, from 0.
    labels: Bool[np.ndarray, "N"]  # Each line's.
    hints: Float[np.ndarray, "N C"]


class Entry(NamedTuple):
    """What an index says about an example, which is enough to split, shuffle and pack."""

    task: str
    tokens: int
    kept_tokens: int
    lines: int


class Plan(Stored):
    FORMAT = "jax-pruner feature store"
    VERSION = 1

    holds: StateSpec
    corpus: str  # A digest of the labelled trajectories, in order.
    shards: int


def index_path(folder: epath.Path, shard: int) -> epath.Path:
    return folder / f"shard-{shard:05d}.json"


def records_path(folder: epath.Path, shard: int, layer: int) -> epath.Path:
    return folder / f"shard-{shard:05d}.layer-{layer}.array_record"


def write_shard(
    folder: epath.Path, shard: int, layers: Sequence[int], examples: Iterable[tuple[str, Example]]
) -> None:
    """Takes (task, example) pairs. Each layer has its own file, so training reads only its own."""
    entries = []
    with contextlib.ExitStack() as stack:
        writers = []
        for layer in layers:
            draft = stack.enter_context(storage.staged(records_path(folder, shard, layer)))
            writer = ArrayRecordWriter(str(draft), "group_size:1,uncompressed")
            writers.append(stack.enter_context(contextlib.closing(writer)))
        for task, (states, lines, labels, hints) in examples:
            for index, writer in enumerate(writers):
                one_layer = np.ascontiguousarray(states[:, index])
                tensors = {"states": one_layer, "lines": lines, "labels": labels, "hints": hints}
                writer.write(safetensors.numpy.save(tensors))
            entries.append(Entry(task, len(lines), int(labels[lines].sum()), len(labels)))
    storage.write_json(index_path(folder, shard), [entry._asdict() for entry in entries])


class FeatureStore:
    """Random access to a finished store's examples, at some or all of its layers."""

    def __init__(self, folder: epath.PathLike, layers: Sequence[int] | None = None) -> None:
        self.folder = folder = epath.Path(folder)
        if not (folder / MANIFEST).exists():
            if (folder / PLAN).exists():
                raise PrunerError(f"{folder} is unfinished: run the same extract command again")
            raise PrunerError(f"{folder} is not a feature store: it has no {MANIFEST}")
        self.plan = Plan.read(folder / MANIFEST)
        held = self.plan.holds.layers
        if missing := sorted(set(layers or ()) - held.keys()):
            raise PrunerError(f"{folder} holds layers {list(held)}, not {missing}")
        chosen = {layer: held[layer] for layer in sorted(layers or held)}
        self.spec = self.plan.holds.model_copy(update={"layers": chosen})
        shards = range(self.plan.shards)
        with ThreadPoolExecutor(16) as pool:  # A bucket answers slowly, but many at a time.
            self.entries = [entry for index in pool.map(self._index, shards) for entry in index]
        self._sources = [self._open(layer) for layer in chosen]

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Example:
        try:
            records = [safetensors.numpy.load(source[index]) for source in self._sources]
        except (RuntimeError, safetensors.SafetensorError) as error:
            raise PrunerError(f"{self.folder}: record {index} is damaged: {error}") from error
        states = [record["states"][:, None] for record in records]
        joined = states[0] if len(states) == 1 else np.concatenate(states, axis=1)
        return Example(joined, *(records[0][name] for name in ("lines", "labels", "hints")))

    def _index(self, shard: int) -> list[Entry]:
        path = index_path(self.folder, shard)
        try:
            return [Entry(**entry) for entry in json.loads(path.read_bytes())]
        except (ValueError, TypeError) as error:
            raise PrunerError(f"{path} is damaged: delete it and run extract again") from error

    def _open(self, layer: int) -> ArrayRecordDataSource:
        paths = [str(records_path(self.folder, shard, layer)) for shard in range(self.plan.shards)]
        try:
            source = ArrayRecordDataSource(paths)
        except (RuntimeError, ValueError) as error:
            raise PrunerError(f"{self.folder}: layer {layer} cannot be read: {error}") from error
        if len(source) != len(self):
            raise PrunerError(
                f"{self.folder}: layer {layer} has {len(source)} records of {len(self)}; "
                "a shard is missing or damaged"
            )
        return source
