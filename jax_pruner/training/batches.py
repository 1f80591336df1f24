"""The Grain input pipeline: a fixed number of outputs a step, packed end to end on each device.

Every host works out the whole step's layout from the index, and reads only its own part. The
order depends on the seed alone, so a step's number is the input position on any number of hosts.
"""

from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

import grain
import jax
import numpy as np
from jaxtyping import Bool, Int

from jax_pruner.heads.base import Examples
from jax_pruner.training.config import Training
from jax_pruner.training.corpus import Split

_SHORTEST = 256
_READ_AHEAD = grain.ReadOptions(num_threads=4, prefetch_buffer_size=4)


class Placed(NamedTuple):
    example: int
    device: int
    tokens: slice
    lines: Int[np.ndarray, "T"]
    labels: Bool[np.ndarray, "N"]


def training_batches(
    split: Split, settings: Training, steps: range
) -> Iterator[tuple[Examples, list[Placed]]]:
    def with_modes(step: int, examples: Sequence[int]) -> tuple[Sequence[int], Container[int]]:
        draws = np.random.default_rng([settings.seed, step]).random(len(examples))
        return examples, np.asarray(examples)[draws < settings.past_only_share].tolist()

    order = grain.MapDataset.range(len(split)).shuffle(settings.seed).repeat()
    plans = order.batch(settings.outputs_per_step).map_with_index(with_modes)
    return _load(plans.slice(slice(steps.start, steps.stop)), split)


def validation_batches(
    split: Split, outputs_per_step: int, past_only: bool
) -> Iterator[tuple[Examples, list[Placed]]]:
    order = grain.MapDataset.range(len(split)).batch(outputs_per_step)
    return _load(order.map(lambda examples: (examples, examples if past_only else ())), split)


def _load(plans: grain.MapDataset, split: Split) -> Iterator[tuple[Examples, list[Placed]]]:
    """A plan is a step's examples, and those of them whose later turns are hidden."""
    local = jax.local_device_count()
    mine = slice(jax.process_index() * local, (jax.process_index() + 1) * local)
    batches = plans.map(lambda plan: build_batch(split, plan[0], jax.device_count(), mine, plan[1]))
    return iter(batches.to_iter_dataset(_READ_AHEAD))


def build_batch(
    split: Split, examples: Sequence[int], devices: int, mine: slice, past_only: Container[int] = ()
) -> tuple[Examples, list[Placed]]:
    """A row for each of this host's devices, and where each of its examples lies."""
    rows: list[list[int]] = [[] for _ in range(devices)]
    loads = np.zeros(devices, int)
    for example in sorted(examples, key=lambda example: -split.sizes[example]):
        rows[emptiest := int(loads.argmin())].append(int(example))
        loads[emptiest] += split.sizes[example]

    shape = (len(rows[mine]), bucket(int(loads.max())))
    batch: list[Any] = [
        np.zeros((*shape, *split.state_shape), np.float16),
        np.zeros((*shape, split.hints.COUNT), np.float32),
        np.zeros(shape, bool),
        *np.full((3, *shape), -1, np.int32),
    ]
    placed = []
    for device, row in enumerate(rows[mine]):
        start = 0
        for number, example in enumerate(row):
            states, lines, labels, hints = split[example]
            assert hints is not None
            hints = split.hints.past_only(hints) if example in past_only else hints
            tokens = slice(start, start + len(lines))
            line_ids = start + np.searchsorted(lines, lines)
            values = (states, hints[lines], labels[lines], len(labels), line_ids, number)
            for array, value in zip(batch, values, strict=True):
                array[device, tokens] = value
            placed.append(Placed(example, device, tokens, lines, labels))
            start = tokens.stop
    return Examples(*batch), placed


def bucket(tokens: int) -> int:
    """Rounds up to one of four lengths per doubling, so that few shapes are compiled."""
    step = max(2 ** (tokens.bit_length() - 3), _SHORTEST)
    return tokens + -tokens % step
