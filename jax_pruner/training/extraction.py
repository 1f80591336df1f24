"""Prefills labelled trajectories into a feature store. Hosts share shards; a rerun fills gaps."""

import functools
import hashlib
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jax_pruner import storage
from jax_pruner.encoding.encoder import Encoder
from jax_pruner.encoding.template import Prompt
from jax_pruner.errors import PrunerError
from jax_pruner.heads.manifest import StateSpec, Unit
from jax_pruner.heads.saving import KINDS, identify
from jax_pruner.hub import ModelFiles
from jax_pruner.jobs.runner import Runner
from jax_pruner.progress import progress_bar
from jax_pruner.scoring.pretrained import open_prefill
from jax_pruner.scoring.scorer import LinesOnly, NoStates, StateSource, read_outputs
from jax_pruner.streams import in_blocks
from jax_pruner.training import features
from jax_pruner.training.config import RunConfig
from jax_pruner.training.features import Example, IndexEntry, StoreManifest, shard_name
from jax_pruner.trajectories import Trajectory
from jax_pruner.trajectories.files import read_labelled

# Of labelled output: about 170,000 tokens. Unfinished stores are resumed by this rule.
SHARD_CHARS = 500_000

type Shard = tuple[int, list[Trajectory]]
type Trajectories = Callable[[], Iterable[Trajectory]]  # They are read more than once.


def extract(
    inputs: Sequence[str], folder: storage.Place, config: RunConfig
) -> tuple[int, StateSpec]:
    """Stores what the config's head needs. Gives the number of outputs, and what was read."""
    files = ModelFiles.open(config.backbone, config.revision)
    layers = config.state_spec(identify(files)).layers
    spec = config.state_spec(identify(files, max(layers) or None))
    unit = KINDS[config.head.kind].unit
    return write_store(functools.partial(read_labelled, inputs), folder, spec, unit), spec


def write_store(
    trajectories: Trajectories, place: storage.Place, spec: StateSpec, unit: Unit
) -> int:
    folder = storage.to_path(place)
    corpus, sizes = _survey(trajectories)
    wanted = StoreManifest(holds=spec, unit=unit, corpus=corpus, shards=len(sizes))
    runner = Runner(folder, jax.process_index(), jax.process_count())
    with runner.claimed(folder):
        manifest = _resumed(folder, wanted)
        if runner.host == 0:
            manifest.write(folder / features.PLAN)
            for shard in range(len(sizes)):  # A shard that has lost its records is done again.
                if not all(features.records_path(folder, shard, n).exists() for n in spec.layers):
                    (folder / f"{shard_name(shard)}.json").unlink(missing_ok=True)
        multihost_utils.sync_global_devices("store opened")
        left = sum(size for shard, size in enumerate(sizes) if not runner.has(shard_name(shard)))
        # No host may finish a shard before all have looked, or they would disagree on what is left.
        multihost_utils.sync_global_devices("shards listed")
        files = spec.backbone.files()
        source = open_prefill(spec, files) if left and spec.width else NoStates()
        encoder = Encoder.load(files, spec.window) if spec.width else LinesOnly()

        def encode(shard: Shard) -> tuple[Shard, list[list[Prompt]]]:
            return shard, [encoder.encode(t.messages, t.labelled) for t in shard[1]]

        def prefill(encoded: tuple[Shard, list[list[Prompt]]]) -> list[dict[str, Any]]:
            (number, chats), windows = encoded
            entries: list[IndexEntry] = []
            outputs = _examples(source, chats, windows, manifest.unit, entries.append)
            layers = spec.layers if runner.host == 0 or not source.spans_hosts else ()
            paths = [features.records_path(folder, number, layer) for layer in layers]
            features.write_records(paths, (examples[: len(paths)] for examples in outputs))
            bar.update(len(entries))
            return [entry._asdict() for entry in entries]

        def shards() -> Iterator[tuple[str, Shard]]:
            return ((shard_name(shard[0]), shard) for shard in _shards(trajectories))

        share = left if source.spans_hosts else -(-left // runner.hosts)
        with progress_bar("extract", share, "output") as bar:
            for (number, chats), _ in runner.run(shards, encode, prefill, source.spans_hosts):
                if not (path := features.text_path(folder, number)).exists():
                    features.write_text(path, chats)
        if runner.host == 0:
            manifest.write(folder / features.MANIFEST)
    return sum(sizes)


def _shards(trajectories: Trajectories) -> Iterator[Shard]:
    def size(trajectory: Trajectory) -> int:
        return sum(len(output.text) for output in trajectory.labelled.values())

    return enumerate(in_blocks(trajectories(), size, SHARD_CHARS))


def _survey(trajectories: Trajectories) -> tuple[str, list[int]]:
    """Checks every row before any work is done. Gives a digest, and each shard's output count."""
    digest, sizes = hashlib.sha256(), []
    for _, chats in _shards(trajectories):
        sizes.append(sum(len(chat.labelled) for chat in chats))
        for chat in chats:
            content = [(m.role, m.text, *map(str, m.calls), m.kept_lines) for m in chat.messages]
            digest.update(json.dumps([chat.task_id, content]).encode())
    return digest.hexdigest(), sizes


def _resumed(folder: Path, wanted: StoreManifest) -> StoreManifest:
    """The folder's own plan, if it has one that serves. Tokens' states serve any head."""
    if not (folder / features.PLAN).exists():
        return wanted
    found = StoreManifest.read(folder / features.PLAN)
    alike = {"holds": found.holds, "unit": "token" if found.unit == "token" else wanted.unit}
    differences = found.holds.mismatches(wanted.holds)
    if differences := differences or found.differences(wanted.model_copy(update=alike)):
        raise PrunerError(
            f"{folder} holds other features ({'; '.join(differences)}): choose another folder"
        )
    return found


def _examples(
    source: StateSource,
    chats: Sequence[Trajectory],
    windows: Sequence[Sequence[Prompt]],
    unit: Unit,
    on_output: Callable[[IndexEntry], object],
) -> Iterator[list[Example]]:
    """Each labelled output, at each layer."""
    labelled = ((number, index) for number, chat in enumerate(chats) for index in chat.labelled)
    for (number, index), reading in itertools.zip_longest(labelled, read_outputs(source, windows)):
        task, labels = _task(chats[number]), chats[number].messages[index].labels
        if reading is None or reading[:2] != (number, index):
            raise PrunerError(f"the chat template leaves out a labelled output of {task}")
        _, _, lines, states = reading
        if not np.isfinite(states).all():
            raise PrunerError(f"the backbone gave non-finite states for an output of {task}")
        on_output(IndexEntry(task, len(lines), int(labels[lines].sum()), len(labels)))
        by_layer = np.split(states, states.shape[1], axis=1) if states.size else [states]
        yield [Example(x, lines, labels).by(unit) for x in by_layer]


def _task(trajectory: Trajectory) -> str:
    """Without an id, runs are of one task if the agent was asked the same thing."""
    if trajectory.task_id:
        return trajectory.task_id
    opening = itertools.takewhile(lambda message: message.role != "assistant", trajectory.messages)
    request = [message.text for message in opening if message.role == "user"]
    return hashlib.sha256(json.dumps(request).encode()).hexdigest()[:16]
