"""The training and validation examples of a run."""

import hashlib
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from jax_pruner import settings
from jax_pruner.encoding.hints import HINTS
from jax_pruner.errors import PrunerError
from jax_pruner.head.scores import pool_lines
from jax_pruner.head.spec import StateSpec
from jax_pruner.training.config import RunConfig
from jax_pruner.training.features import Example, FeatureStore
from jax_pruner.training.losses import CorpusRates


class Cache:
    """Fills up once and never evicts: under shuffling, no example is likelier to come next."""

    def __init__(self, capacity_bytes: int) -> None:
        self._room, self._lock = capacity_bytes, threading.Lock()
        self._examples: dict[Hashable, Example] = {}

    def get(self, key: Hashable, read: Callable[[], Example]) -> Example:
        if (example := self._examples.get(key)) is None:
            example = read()
            size = sum(array.nbytes for array in example)
            with self._lock:
                if size <= self._room:
                    self._examples[key], self._room = example, self._room - size
        return example


class Split:
    """Some of a store's examples, as a head reads them.

    `by_line` gives each line one row, of its mean and last state, in place of its tokens'.
    """

    def __init__(
        self, store: FeatureStore, indices: Sequence[int], cache: Cache, by_line: bool
    ) -> None:
        self.store, self._indices, self._cache, self._by_line = store, indices, cache, by_line
        self.entries = [store.entries[index] for index in indices]
        self.sizes = [entry.lines if by_line else entry.tokens for entry in self.entries]
        self.state_shape = (2 if by_line else 1, store.spec.backbone.width)
        self.hint_count = HINTS if by_line else 0

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: int) -> Example:
        return self._cache.get((self, index), lambda: self._read(index))

    def _read(self, index: int) -> Example:
        states, lines, labels, hints = self.store[self._indices[index]]
        if not self._by_line:
            return Example(states, lines, labels, hints[:, :0].copy())
        pooled = pool_lines(len(labels), lines, states[:, 0]).astype(np.float16)
        return Example(pooled, np.arange(len(labels)), labels, hints)

    @property
    def rates(self) -> CorpusRates:
        keep_rate = sum(e.kept_tokens for e in self.entries) / sum(e.tokens for e in self.entries)
        return CorpusRates(keep_rate, sum(self.sizes) / len(self))


@dataclass(frozen=True)
class Corpus:
    train: Split
    valid: Split
    spec: StateSpec


def open_corpus(
    features: str, valid: str | None, config: RunConfig, cache_bytes: int = 0
) -> Corpus:
    """Without `valid`, holds out whole tasks, since a task's steps resemble each other."""
    store, cache = FeatureStore(features, config.layers), Cache(cache_bytes)
    if "window" in config.model_fields_set and (
        differences := settings.differences(store.spec.window, config.window)
    ):
        raise PrunerError(f"{features} does not fit the config: its window.{differences[0]}")
    if valid is None:
        valid_store, held_out = store, _held_out_tasks(store, config.training.valid_share)
    else:
        valid_store = FeatureStore(valid, list(store.spec.layers))
        _check_comparable(store, valid_store)
        held_out = {entry.task for entry in valid_store.entries}
    training = [i for i, entry in enumerate(store.entries) if entry.task not in held_out]
    validation = [i for i, entry in enumerate(valid_store.entries) if entry.task in held_out]
    if not training:
        raise PrunerError(f"every task in {features} is needed for validation: add other tasks")
    by_line = config.head.kind == "line"
    corpus = Corpus(
        Split(store, training, cache, by_line),
        Split(valid_store, validation, cache, by_line),
        store.spec,
    )
    for name, split in (("training", corpus.train), ("validation", corpus.valid)):
        if (keep_rate := split.rates.keep_rate) in (0, 1):
            raise PrunerError(f"the {name} labels keep {'every' if keep_rate else 'no'} line")
    return corpus


def _held_out_tasks(store: FeatureStore, share: float) -> set[str]:
    tasks = sorted({entry.task for entry in store.entries})
    tasks.sort(key=lambda task: hashlib.sha256(ascii(task).encode()).digest())
    return set(tasks[: max(1, round(share * len(tasks)))])


def _check_comparable(train: FeatureStore, valid: FeatureStore) -> None:
    same_backbone = valid.spec.model_copy(update={"backbone": train.spec.backbone})
    differences = valid.spec.backbone.mismatches(train.spec.backbone)
    if differences := differences or same_backbone.differences(train.spec):
        raise PrunerError(
            f"{valid.folder} was not extracted like {train.folder}: {'; '.join(differences)}"
        )
