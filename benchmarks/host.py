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
from jax_pruner.encoding.packing import Batch
from jax_pruner.head.line_head import MEMBERS, WIDTH
from jax_pruner.pruning import prefill, readout
from jax_pruner.pruning.job import Job
from jax_pruner.pruning.job_scoring import Scoring


@functools.cache
def _zeros(tokens: tuple[int, int]) -> jax.Array:
    return jax.device_put(np.zeros((*tokens, MEMBERS, WIDTH), np.float32))


def no_prefill(backbone: object, head: object, batch: Batch, layers: object) -> prefill.Prefilled:
    zeros = _zeros(batch.token_ids.shape)
    return prefill.Prefilled(zeros, line_features=zeros)


def wave(head: object, features: object, hints: object, output_ids: np.ndarray) -> np.ndarray:
    return np.sin(np.arange(len(output_ids)) * np.pi / 12)


def main(chats: Path) -> list[Result]:
    pruner = Pruner.from_pretrained()
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(prefill, "prefill", no_prefill),
        mock.patch.object(readout, "_score", wave),
    ):
        job = Job({str(chats): f"{folder}/out.jsonl"}, pruner.policy, print)
        started = time.process_time()
        Scoring(pruner, job.targets, f"{folder}/out.jsonl").run(job.write, job.targets.values())
        seconds = time.process_time() - started
    pipeline, counts = pruner.reader.pipeline, job.statistics
    read = counts.tool_tokens_before + counts.other_tokens
    print(f"{read / seconds:,.0f} input tokens a second per core, of {read:,}")
    prefilled, padding = pipeline.tokens_prefilled, pipeline.padding_tokens
    print(f"{prefilled / seconds:,.0f} prefilled tokens a second per core, of {prefilled:,}")
    return [
        Result("Padding", "tokens prefilled", "under 10%", f"{padding / prefilled:.1%}"),
        Result("Host work", "tokens a second per core", "300,000", f"{prefilled / seconds:,.0f}"),
    ]


if __name__ == "__main__":
    typer.run(main)
