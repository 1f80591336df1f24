"""The feature store: what a backbone made of labelled outputs, and the text that they came from.

plan.json                            what is being extracted; written first
shard-00000.layer-20.array_record    one safetensors record for each output
shard-00000.json                     the shard's index; written after its records
shard-00000.text.gz                  its trajectories, from which any hints can be worked out
features.json                        the same as plan.json; written when every shard is there
"""

import contextlib
import gzip
import json
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from array_record.python.array_record_data_source import ArrayRecordDataSource
from array_record.python.array_record_module import ArrayRecordWriter
from jaxtyping import Bool, Float, Int

from jax_pruner import storage
from jax_pruner.errors import PrunerError
from jax_pruner.heads.features import pool_lines
from jax_pruner.heads.manifest import StateSpec, Unit
from jax_pruner.settings import Stored
from jax_pruner.trajectories import Call, Message, Trajectory
from jax_pruner.trajectories.files import GZIP_FAULTS

PLAN, MANIFEST = "plan.json", "features.json"


class Example(NamedTuple):
    """One labelled output. R counts its tokens or its lines."""

    states: Float[np.ndarray, "R S D"]  # Float16. A token has one; a line, its mean and its last.
    lines: Int[np.ndarray, "R"]  # Each row's line, from 0.
    labels: Bool[np.ndarray, "N"]
    hints: Float[np.ndarray, "N C"] | None = None  # Only version 1 stored any.

    def by(self, unit: Unit) -> "Example":
        if unit == "token" or self.states.shape[1] == 2:
            return self
        pooled = pool_lines(len(self.labels), self.lines, self.states[:, 0]).astype(np.float16)
        return self._replace(states=pooled, lines=np.arange(len(self.labels), dtype=np.int32))


class IndexEntry(NamedTuple):
    """What an index says about an example, which is enough to split, shuffle and pack."""

    task: str
    tokens: int
    kept_tokens: int
    lines: int


class StoreManifest(Stored):
    FORMAT = "jax-pruner feature store"
    VERSION = 2

    holds: StateSpec
    unit: Unit = "token"  # What it has states for. Version 1 always had tokens'.
    corpus: str  # A digest of the labelled trajectories, in order.
    shards: int


def shard_name(shard: int) -> str:
    return f"shard-{shard:05d}"


def records_path(folder: Path, shard: int, layer: int) -> Path:
    return folder / f"{shard_name(shard)}.layer-{layer}.array_record"


def text_path(folder: Path, shard: int) -> Path:
    return folder / f"{shard_name(shard)}.text.gz"


def write_records(paths: Sequence[Path], outputs: Iterable[Sequence[Example]]) -> None:
    """Takes each output at each layer. A layer has its own file, so training reads only one."""
    with contextlib.ExitStack() as stack:
        writers = []
        for path in paths:
            draft = stack.enter_context(storage.staged(path))
            writer = ArrayRecordWriter(str(draft), "group_size:1,uncompressed")
            writers.append(stack.enter_context(contextlib.closing(writer)))
        for layers in outputs:
            for writer, (states, lines, labels, _) in zip(writers, layers, strict=True):
                tensors = {"states": np.ascontiguousarray(states), "lines": lines, "labels": labels}
                writer.write(safetensors.numpy.save(tensors))


def write_text(path: Path, trajectories: Iterable[Trajectory]) -> None:
    def saved(m: Message) -> dict[str, Any]:
        calls = [call and vars(call) for call in (m.call, *m.calls)]
        fields = {"role": m.role, "text": m.text, "part": m.part, "reasoning": m.reasoning}
        return fields | {
            "calls": calls,
            "kept_lines": m.kept_lines,
            "is_output": m.path is not None,
        }

    rows = [{"task_id": t.task_id, "messages": [*map(saved, t.messages)]} for t in trajectories]
    with storage.staged(path) as draft:
        draft.write_bytes(gzip.compress(json.dumps(rows, default=str).encode(), 3, mtime=0))


def _read_text(path: Path) -> list[Trajectory]:
    def message(calls: list[Any], kept_lines: Any, is_output: bool, **fields: Any) -> Message:
        answered, *made = (call and Call(**call) for call in calls)
        labels = None if kept_lines is None else tuple(kept_lines)
        place = () if is_output else None
        return Message(calls=tuple(made), call=answered, path=place, kept_lines=labels, **fields)

    try:
        rows = json.loads(gzip.decompress(path.read_bytes()))
        return [Trajectory(tuple(message(**m) for m in r["messages"]), r["task_id"]) for r in rows]
    except (FileNotFoundError, ValueError, TypeError, LookupError, *GZIP_FAULTS) as error:
        raise PrunerError(
            f"{path} is missing or damaged: delete it and run extract again"
        ) from error


class FeatureStore:
    """Random access to a finished store's examples, at one layer: by default its only one."""

    def __init__(self, folder: storage.Place, layers: Sequence[int] | None = None) -> None:
        self.folder = folder = storage.to_path(folder)
        self.manifest = read_manifest(folder)
        held = self.manifest.holds.layers
        if missing := sorted(set(layers or ()) - held.keys() - {0}):
            raise PrunerError(f"{folder} holds layers {list(held)}, not {missing}")
        if len(chosen := sorted(set(layers or held))) > 1:
            raise PrunerError(f"choose one of the layers {chosen} with --layer")
        self.spec = self.manifest.holds.model_copy(
            update={"layers": {n: held.get(n, "none") for n in chosen}}
        )
        shards = range(self.manifest.shards)
        with ThreadPoolExecutor(16) as pool:  # A bucket answers slowly, but many at a time.
            self.entries = [entry for index in pool.map(self._index, shards) for entry in index]
        self._records = self._open(chosen[0] or min(held))

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Example:
        try:
            example = Example(**safetensors.numpy.load(self._records[index]))
        except (RuntimeError, safetensors.SafetensorError) as error:
            raise PrunerError(f"{self.folder}: record {index} is damaged: {error}") from error
        # Version 1 has no axis for a token's one state. At layer 0, any store serves.
        states = example.states[..., : self.spec.width]
        return example._replace(states=states if states.ndim == 3 else states[:, None])

    @property
    def has_text(self) -> bool:
        """A store of version 1 has none, until `extract` is run on it again."""
        return self[0].hints is None or text_path(self.folder, self.manifest.shards - 1).exists()

    def trajectories(self) -> Iterator[Trajectory]:
        """Their labelled outputs are the examples, in order."""
        for shard in range(self.manifest.shards):
            yield from _read_text(text_path(self.folder, shard))

    def _index(self, shard: int) -> list[IndexEntry]:
        path = self.folder / f"{shard_name(shard)}.json"
        try:
            return [IndexEntry(**entry) for entry in json.loads(path.read_bytes())]
        except (ValueError, TypeError) as error:
            raise PrunerError(f"{path} is damaged: delete it and run extract again") from error

    def _open(self, layer: int) -> ArrayRecordDataSource:
        shards = range(self.manifest.shards)
        try:
            source = ArrayRecordDataSource(
                [str(records_path(self.folder, n, layer)) for n in shards]
            )
        except (RuntimeError, ValueError) as error:
            raise PrunerError(f"{self.folder}: layer {layer} cannot be read: {error}") from error
        if len(source) != len(self):
            raise PrunerError(
                f"{self.folder}: layer {layer} has {len(source)} records of {len(self)}; "
                "a shard is missing or damaged"
            )
        return source


def read_manifest(folder: Path) -> StoreManifest:
    if (folder / MANIFEST).exists():
        return StoreManifest.read(folder / MANIFEST)
    if (folder / PLAN).exists():
        raise PrunerError(f"{folder} is unfinished: run the same extract command again")
    raise PrunerError(f"{folder} is not a feature store: it has no {MANIFEST}")
