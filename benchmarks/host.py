"""The host's share of `jax-pruner prune`: reading, tokenising, packing, editing and writing.

    python benchmarks/host.py chats.jsonl.gz

This is the whole job with its two jitted functions replaced: the prefill by zeros, and the head by
a wave that drops every other run of 12 lines. It counts the processor time of all threads.
"""

import functools
import tempfile
import time
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import typer
from measuring import Result

from jax_pruner import Pruner
from jax_pruner.heads.features import LineFeatures
from jax_pruner.jobs.pruning import PruneJob
from jax_pruner.scoring import prefill


def wave(head: object, outputs: list[LineFeatures]) -> list[np.ndarray]:
    return [np.sin(np.arange(len(output.hints)) * np.pi / 12) for output in outputs]


def main(chats: Path) -> list[Result]:
    pruner = Pruner.from_pretrained()
    ids, states = np.zeros(1, int), np.zeros((1, pruner.manifest.reads.backbone.width))
    row = pruner.head.read(states, ids, ids)[0]
    zeros = functools.cache(lambda shape: jax.device_put(np.zeros(shape + row.shape, row.dtype)))
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(Pruner, "from_pretrained", return_value=pruner),
        mock.patch.object(prefill, "prefill", lambda *given: zeros(given[2].token_ids.shape)),
        mock.patch.object(type(pruner.head), "decide", wave),
    ):
        job = PruneJob({str(chats): f"{folder}/out.jsonl"}, pruner.policy, {})
        started = time.process_time()
        job.run()
        seconds = time.process_time() - started
    counts = job.statistics
    read = counts.tool_tokens_before + counts.other_tokens
    print(f"{read / seconds:,.0f} input tokens a second per core, of {read:,}")
    prefilled, padding = job.work["tokens_prefilled"], job.work["padding"]
    print(f"{prefilled / seconds:,.0f} prefilled tokens a second per core, of {prefilled:,}")
    return [
        Result("Padding", "tokens prefilled", "under 10%", f"{padding / prefilled:.1%}"),
        Result("Host work", "tokens a second per core", "300,000", f"{prefilled / seconds:,.0f}"),
    ]


if __name__ == "__main__":
    typer.run(main)
