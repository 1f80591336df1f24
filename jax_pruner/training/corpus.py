"""The training and validation examples of a run."""

import hashlib
import sys
import tempfile
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jax_pruner import settings
from jax_pruner.errors import PrunerError
from jax_pruner.heads.hints import Hints
from jax_pruner.heads.hints.overlaps import OverlapHints
from jax_pruner.heads.manifest import Architecture, StateSpec, Unit
from jax_pruner.heads.saving import KINDS
from jax_pruner.progress import progress_bar
from jax_pruner.storage import to_path
from jax_pruner.training.config import RunConfig
from jax_pruner.training.extraction import write_store
from jax_pruner.training.features import MANIFEST, Example, FeatureStore, read_manifest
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


class HintedStore:
    """A store's examples as one kind of head reads them: by its unit, and with its hints."""

    def __init__(self, store: FeatureStore, unit: Unit, hints: type[Hints]) -> None:
        self.store, self._unit = _serving(store, unit), unit
        self._edges = np.cumsum([0, *(entry.lines for entry in store.entries)])
        self._table = self._work_out(hints)

    def states(self, index: int) -> Example:
        return self.store[index].by(self._unit)

    def with_hints(self, index: int, example: Example) -> Example:
        if self._table is None:
            return example
        return example._replace(hints=self._table[slice(*self._edges[index : index + 2])])

    def _work_out(self, hints: type[Hints]) -> Float[np.ndarray, "N C"] | None:
        """Every line's hints, in a temporary file. None means that the records' own serve."""
        shape = (int(self._edges[-1]), hints.COUNT)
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
            table, start = np.memmap(file, np.float32, "w+", shape=shape), 0
        with progress_bar("hints", len(self.store), "output") as bar:
            for chat in self.store.trajectories():
                for _, found in hints.of(chat.messages, chat.labelled, hindsight=True):
                    table[start : (start := start + len(found))] = found
                    bar.update()
        return table


class Split:
    """Examples from one or more stores. Those of a store without states have zeros for them."""

    def __init__(
        self,
        examples: Sequence[tuple[HintedStore, int]],
        cache: Cache,
        unit: Unit,
        hints: type[Hints],
        width: int,
    ) -> None:
        self.examples, self.hints, self._cache = examples, hints, cache
        self.entries = [source.store.entries[index] for source, index in examples]
        self.sizes = [entry.lines if unit == "line" else entry.tokens for entry in self.entries]
        self.state_shape = (2 if unit == "line" else 1, width)
        sources = dict.fromkeys(source for source, _ in examples)
        digests = [source.store.manifest.corpus for source in sources]
        self.digest = " ".join(digests + [f"{len(self)}"] * (len(set(examples)) < len(self)))

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, place: int) -> Example:
        source, index = self.examples[place]
        example = self._cache.get((source, index), lambda: source.states(index))
        if not example.states.size:
            zeros = np.zeros((len(example.lines), *self.state_shape), np.float16)
            example = example._replace(states=zeros)
        return source.with_hints(index, example)

    @property
    def rates(self) -> CorpusRates:
        keep_rate = sum(e.kept_tokens for e in self.entries) / sum(e.tokens for e in self.entries)
        return CorpusRates(keep_rate, sum(self.sizes) / len(self))


@dataclass(frozen=True)
class Corpus:
    train: Split
    valid: Split
    spec: StateSpec


def settings_for(features: Sequence[str], config: RunConfig) -> RunConfig:
    """A store without text has only the `line` head's hints, so that head is then the default."""
    if "kind" in config.head.model_fields_set or _open(features[0], config.layers).has_text:
        return config
    return config.model_copy(update={"head": Architecture(kind="line")})


def open_corpus(
    features: Sequence[str],
    valid: str | None,
    config: RunConfig,
    cache_bytes: int = 0,
    with_hints: bool = True,
) -> Corpus:
    """Without `valid`, holds out whole tasks, since a task's steps resemble each other."""
    head, cache = KINDS[config.head.kind], Cache(cache_bytes)
    stores = {folder: _open(folder, config.layers) for folder in features}
    first = max(stores.values(), key=lambda store: store.spec.width)
    stores |= {valid: FeatureStore(valid, list(first.spec.layers))} if valid else {}
    for folder, store in stores.items():
        if store.spec.width and (differences := store.spec.mismatches(first.spec)):
            raise PrunerError(
                f"{folder} was not extracted like {first.folder}: {'; '.join(differences)}"
            )
        if not store.spec.width and head.needs_states:
            raise PrunerError(f"{folder} holds no states, and this kind of head needs them")
    if (
        first.spec.width
        and "window" in config.model_fields_set
        and (differences := settings.differences(first.spec.window, config.window))
    ):
        raise PrunerError(f"{first.folder} does not fit the config: its window.{differences[0]}")
    tasks = {entry.task for entry in (stores[valid] if valid else first).entries}
    held_out = tasks if valid else _held_out(tasks, config.training.valid_share)
    hints = head.hints if with_hints else Hints
    sources = {folder: HintedStore(store, head.unit, hints) for folder, store in stores.items()}

    def split_of(folders: Iterable[str], is_held_out: bool) -> Split:
        examples = [
            (sources[folder], index)
            for folder in folders
            for index, entry in enumerate(stores[folder].entries)
            if (entry.task in held_out) == is_held_out
        ]
        return Split(examples, cache, head.unit, hints, first.spec.width)

    for_validation = [valid] if valid else [name for name, s in stores.items() if s is first]
    corpus = Corpus(split_of(features, False), split_of(for_validation, True), first.spec)
    if not len(corpus.train):
        raise PrunerError(f"every task in {first.folder} is needed for validation: add other tasks")
    for name, split in (("training", corpus.train), ("validation", corpus.valid)):
        if (keep_rate := split.rates.keep_rate) in (0, 1):
            raise PrunerError(f"the {name} labels keep {'every' if keep_rate else 'no'} line")
    return corpus


def _open(folder: str, layers: Sequence[int] | None) -> FeatureStore:
    """A store that has no states serves beside those of any layer."""
    has_states = max(read_manifest(to_path(folder)).holds.layers) > 0
    return FeatureStore(folder, layers if has_states else None)


def _held_out(names: set[str], share: float) -> set[str]:
    tasks = sorted(names)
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
