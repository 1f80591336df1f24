"""The training and validation examples of a run."""

import hashlib
import sys
import tempfile
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jax_pruner import settings
from jax_pruner.errors import PrunerError
from jax_pruner.heads.hints import Hints
from jax_pruner.heads.hints.overlaps import OverlapHints
from jax_pruner.heads.manifest import StateSpec, Unit
from jax_pruner.heads.saving import KINDS
from jax_pruner.progress import progress_bar
from jax_pruner.training.config import RunConfig
from jax_pruner.training.extraction import write_store
from jax_pruner.training.features import MANIFEST, Example, FeatureStore
from jax_pruner.training.losses import CorpusRates


class Cache:
    """Fills up once and never evicts: under shuffling, no example is likelier to come next."""

    def __init__(self, capacity_bytes: int) -> None:
        self._room, self._lock = capacity_bytes, threading.Lock()
        self._examples: dict[Hashable, Example] = {}

    def get(self, key: Hashable, read: Callable[[], Example]) -> Example:
        if (example := self._examples.get(key)) is None:
            example = read()
            size = sum(array.nbytes for array in example if array is not None)
            with self._lock:
                if size <= self._room:
                    self._examples[key], self._room = example, self._room - size
        return example


class Split:
    """Some of a store's examples, as a head reads them: by its unit, and with its hints."""

    def __init__(
        self,
        store: FeatureStore,
        indices: Sequence[int],
        cache: Cache,
        unit: Unit,
        hints: type[Hints],
    ) -> None:
        self.store, self._indices, self._cache, self._unit = store, indices, cache, unit
        self.entries = [store.entries[index] for index in indices]
        self.sizes = [entry.lines if unit == "line" else entry.tokens for entry in self.entries]
        self.state_shape = (2 if unit == "line" else 1, store.spec.backbone.width)
        self.hint_count = hints.COUNT
        self._line_edges = np.cumsum([0, *(entry.lines for entry in self.entries)])
        self._hints = self._work_out(hints)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: int) -> Example:
        def read() -> Example:
            return self.store[self._indices[index]].by(self._unit)

        example = self._cache.get((self, index), read)
        if self._hints is None:
            return example
        return example._replace(hints=self._hints[slice(*self._line_edges[index : index + 2])])

    def _work_out(self, hints: type[Hints]) -> Float[np.ndarray, "N C"] | None:
        """Every line's hints, in a temporary file. None means that the records' own serve."""
        shape = (int(self._line_edges[-1]), hints.COUNT)
        if not hints.COUNT:
            return np.empty(shape, np.float32)
        if not self.store.has_text:
            if hints is OverlapHints:
                return None
            raise PrunerError(
                f"{self.store.folder} lacks the text that this head's hints need: "
                "run its extract command again, which adds the text without a prefill"
            )
        with tempfile.TemporaryFile() as file:
            table = np.memmap(file, np.float32, "w+", shape=shape)
        places, first = {example: place for place, example in enumerate(self._indices)}, 0
        with progress_bar("hints", len(self), "output") as bar:
            for chat in self.store.trajectories():
                wanted = {i: places[n] for n, i in enumerate(chat.labelled, first) if n in places}
                for index, found in hints.of(chat.messages, wanted, hindsight=True):
                    table[slice(*self._line_edges[wanted[index] : wanted[index] + 2])] = found
                first += len(chat.labelled)
                bar.update(len(wanted))
        return table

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
    features: str,
    valid: str | None,
    config: RunConfig,
    cache_bytes: int = 0,
    with_hints: bool = True,
) -> Corpus:
    """Without `valid`, holds out whole tasks, since a task's steps resemble each other."""
    head, cache = KINDS[config.head.kind], Cache(cache_bytes)
    store = FeatureStore(features, config.layers)
    if "window" in config.model_fields_set and (
        differences := settings.differences(store.spec.window, config.window)
    ):
        raise PrunerError(f"{features} does not fit the config: its window.{differences[0]}")
    if valid is None:
        valid_store, held_out = store, _held_out_tasks(store, config.training.valid_share)
    else:
        valid_store = FeatureStore(valid, list(store.spec.layers))
        if differences := valid_store.spec.mismatches(store.spec):
            raise PrunerError(
                f"{valid} was not extracted like {features}: {'; '.join(differences)}"
            )
        held_out = {entry.task for entry in valid_store.entries}
    training = [i for i, entry in enumerate(store.entries) if entry.task not in held_out]
    validation = [i for i, entry in enumerate(valid_store.entries) if entry.task in held_out]
    if not training:
        raise PrunerError(f"every task in {features} is needed for validation: add other tasks")
    hints = head.hints if with_hints else Hints
    corpus = Corpus(
        Split(_serving(store, head.unit), training, cache, head.unit, hints),
        Split(_serving(valid_store, head.unit), validation, cache, head.unit, hints),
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


def _serving(store: FeatureStore, unit: Unit) -> FeatureStore:
    """Lines' states cannot be taken apart, so tokens' are made from the store's text, once."""
    if store.manifest.unit in ("token", unit):
        return store
    folder = store.folder / f"tokens-of-layer-{max(store.spec.layers)}"
    if not (folder / MANIFEST).exists():
        print(f"This head needs each token's state: extracting them to {folder}", file=sys.stderr)
        write_store(store.trajectories, folder, store.spec, unit)
    return FeatureStore(folder)
