"""The Grain input pipeline: a fixed number of outputs a step, packed end to end on each device.

Every host works out the whole step's layout from the index, and reads only its own part. The
order depends on the seed alone, so a step's number is the input position on any number of hosts.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import grain
import jax
import numpy as np
from jaxtyping import Bool, Int

from jax_pruner.heads.base import Examples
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
    split: Split, outputs_per_step: int, seed: int, steps: range
) -> Iterator[tuple[Examples, list[Placed]]]:
    order = grain.MapDataset.range(len(split)).shuffle(seed).repeat().batch(outputs_per_step)
    return _load(order.slice(slice(steps.start, steps.stop)), split)


def validation_batches(
    split: Split, outputs_per_step: int
) -> Iterator[tuple[Examples, list[Placed]]]:
    return _load(grain.MapDataset.range(len(split)).batch(outputs_per_step), split)


def _load(steps: grain.MapDataset, split: Split) -> Iterator[tuple[Examples, list[Placed]]]:
    local = jax.local_device_count()
    mine = slice(jax.process_index() * local, (jax.process_index() + 1) * local)
    build = functools.partial(build_batch, split, devices=jax.device_count(), mine=mine)
    return iter(steps.map(build).to_iter_dataset(_READ_AHEAD))


def build_batch(
    split: Split, examples: Sequence[int], devices: int, mine: slice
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
        np.zeros((*shape, split.hint_count), np.float32),
        np.zeros(shape, bool),
        *np.full((3, *shape), -1, np.int32),
    ]
    placed = []
    for device, row in enumerate(rows[mine]):
        start = 0
        for number, example in enumerate(row):
            states, lines, labels, hints = split[example]
            assert hints is not None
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
