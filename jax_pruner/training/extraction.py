"""Prefills labelled trajectories into a feature store. Hosts share shards; a rerun fills gaps."""

import hashlib
import itertools
import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import jax
import numpy as np
from etils import epath
from jax.experimental import multihost_utils

from jax_pruner import storage
from jax_pruner.errors import PrunerError
from jax_pruner.head.spec import StateSpec
from jax_pruner.hosts import require_shared
from jax_pruner.progress import progress_bar
from jax_pruner.pruning.reader import Reader
from jax_pruner.training import features
from jax_pruner.training.features import Example, Plan
from jax_pruner.trajectories import Trajectory
from jax_pruner.trajectories.files import read_labelled

# Of labelled output: about 170,000 tokens. Unfinished stores are resumed by this rule.
SHARD_CHARS = 500_000


def extract(inputs: Sequence[str], folder: epath.PathLike, spec: StateSpec) -> int:
    """Returns the number of labelled outputs in the finished store."""
    folder = epath.Path(folder)
    corpus, sizes = _survey(inputs)
    plan = Plan(holds=spec, corpus=corpus, shards=len(sizes))
    _claim(folder, plan)

    def is_done(shard: int) -> bool:
        records = [features.records_path(folder, shard, layer) for layer in spec.layers]
        return all(path.exists() for path in [features.index_path(folder, shard), *records])

    missing = [shard for shard in range(plan.shards) if not is_done(shard)]
    # No host may finish a shard before all have looked, or those in step would fall out of it.
    multihost_utils.sync_global_devices("shards listed")
    if missing:
        reader = Reader.open(spec)
        prefiller = reader.pipeline.prefiller
        mine = {shard for turn, shard in enumerate(missing) if prefiller.share.includes(turn)}
        with progress_bar("extract", sum(sizes[shard] for shard in mine), "output") as bar:
            for shard, trajectories in _shards(inputs):
                if shard not in mine:
                    continue
                examples = _examples(reader, trajectories, bar.update)
                if prefiller.writes:
                    features.write_shard(folder, shard, list(spec.layers), examples)
                else:
                    for _ in examples:
                        pass
    # Waiting on files, as hosts may finish further apart than a collective would wait.
    while missing := [shard for shard in missing if not is_done(shard)]:
        time.sleep(0.5)
    if jax.process_index() == 0:
        storage.remove_drafts(folder)
        plan.write(folder / features.MANIFEST)
    multihost_utils.sync_global_devices("store finished")
    return sum(sizes)


def _shards(inputs: Sequence[str]) -> Iterator[tuple[int, Iterator[Trajectory]]]:
    """Fixed blocks of input, so that any number of hosts or reruns builds the same batches."""
    shard, filled = 0, 0

    def shard_of(trajectory: Trajectory) -> int:
        nonlocal shard, filled
        if filled >= SHARD_CHARS:
            shard, filled = shard + 1, 0
        filled += sum(len(output.text) for output in trajectory.labelled.values())
        return shard

    return itertools.groupby(read_labelled(inputs), shard_of)


def _survey(inputs: Sequence[str]) -> tuple[str, list[int]]:
    """Checks every row before any work is done. Gives a digest, and each shard's output count."""
    digest, sizes = hashlib.sha256(), []
    for _, trajectories in _shards(inputs):
        sizes.append(0)
        for trajectory in trajectories:
            content = [
                (m.role, m.text, *map(str, m.calls), m.kept_lines) for m in trajectory.messages
            ]
            digest.update(json.dumps([trajectory.task_id, content]).encode())
            sizes[-1] += len(trajectory.labelled)
    return digest.hexdigest(), sizes


def _claim(folder: epath.Path, plan: Plan) -> None:
    path = folder / features.PLAN
    if path.exists() and (differences := Plan.read(path).differences(plan)):
        raise PrunerError(
            f"{folder} holds other features ({'; '.join(differences)}): choose another folder"
        )
    if jax.process_index() == 0:
        plan.write(path)
    require_shared(path)


def _examples(
    reader: Reader, trajectories: Iterable[Trajectory], on_output: Callable[[], object]
) -> Iterator[tuple[str, Example]]:
    encoded = ((t, reader.encoder.encode(t.messages, t.labelled)) for t in trajectories)
    for trajectory, outputs in reader.pipeline.run(encoded, ["states"]):
        task = _task(trajectory)
        for index, (_, lines, (states,), hints) in outputs.items():
            if not np.isfinite(states).all():
                raise PrunerError(f"the backbone gave non-finite states for an output of {task}")
            yield task, Example(states, lines, trajectory.messages[index].labels, hints)
            on_output()


def _task(trajectory: Trajectory) -> str:
    """Without an id, runs are of one task if the agent was asked the same thing."""
    if trajectory.task_id:
        return trajectory.task_id
    opening = itertools.takewhile(lambda message: message.role != "assistant", trajectory.messages)
    request = [message.text for message in opening if message.role == "user"]
    return hashlib.sha256(json.dumps(request).encode()).hexdigest()[:16]
