"""Prunes outputs for many requests at once, scoring each only once.

Its state belongs to the event loop, which leaves heavy steps to threads.
"""

import asyncio
import sys
import threading
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

import cachetools

from jax_pruner.errors import PrunerError
from jax_pruner.lines import count_lines
from jax_pruner.policy.results import PrunedOutput
from jax_pruner.policy.scores import OutputScores, measure_outputs
from jax_pruner.scoring.prefill import PackedPrefill
from jax_pruner.scoring.prefix_cache import PrefixCache
from jax_pruner.scoring.pretrained import Pruner
from jax_pruner.serving import failures
from jax_pruner.serving.batching import Batcher, SharedDevice
from jax_pruner.serving.limits import Busy, Limits
from jax_pruner.serving.metrics import Metrics
from jax_pruner.trajectories.model import Message, running_digests

_ENTRY_BYTES = 800  # A result's key, tuples and array headers.
_BUSY_THREADS = 4  # More would starve the event loop.


class WantedOutputs(NamedTuple):
    """Some outputs of a chat, each with a key for all that its scores depend on."""

    messages: Sequence[Message]
    keys: dict[int, str]


class Result(NamedTuple):
    """An output, pruned at the server's threshold; or only why it could not be."""

    scores: OutputScores | None = None
    output: PrunedOutput | None = None
    error: str | None = None


@dataclass(eq=False)
class _Job:
    task: asyncio.Task[dict[str, Result]]
    holders: int = 0  # It is dropped when the last one leaves.


class Service:
    def __init__(self, pruner: Pruner, limits: Limits) -> None:
        self.pruner, self.limits, self.metrics = pruner, limits, Metrics()
        self.policy, self.tokenizer = pruner.policy, pruner.editor.tokenizer
        source, window = pruner.scorer.source, pruner.manifest.reads.window
        self._reads_history = window.rule == "history"
        if self._reads_history and isinstance(source, PackedPrefill):
            source = cache = PrefixCache(
                source.backbone, pruner.head, window.max_tokens, limits.prefix_bytes
            )
            self.metrics.cache_bytes.labels("prefixes").set_function(lambda: cache.pasts.currsize)
        self.batcher = Batcher(source, self.metrics)
        self._results = cachetools.LRUCache[str, Result](limits.result_bytes, _size)
        self._jobs: dict[str, _Job] = {}  # By the key of each output that one is scoring.
        self._queued = 0
        # A pool of its own, so that a request which needs no scoring never waits for a thread.
        self._threads = ThreadPoolExecutor(limits.queue)
        self._cores = threading.Semaphore(_BUSY_THREADS)
        self.metrics.queue.set_function(lambda: self._queued)
        self.metrics.cache_bytes.labels("results").set_function(lambda: self._results.currsize)

    def compile(self) -> None:
        self.batcher.source.compile()
        self.pruner.head.compile(self.pruner.manifest.reads.width)

    def name(self, messages: Sequence[Message], wanted: Collection[int]) -> WantedOutputs:
        """Under `pinned` no system prompt is read, so one with a clock in it spoils no key."""
        digests = running_digests(
            message if self._reads_history or message.role != "system" else Message("system", "")
            for message in messages[: max(wanted, default=-1) + 1]
        )
        keys = {index: f"{digests[index + 1]} {len(messages[index].text)}" for index in wanted}
        return WantedOutputs(messages, keys)

    async def prune(self, wanted: WantedOutputs) -> dict[int, Result]:
        """Raises `Busy` if that takes scoring, and the queue is full."""
        found = {key: self._results[key] for key in wanted.keys.values() if key in self._results}
        self._start(wanted)
        self.metrics.outputs.labels("cache").inc(len(found))
        jobs = {self._jobs[key] for key in wanted.keys.values() if key not in found}
        for job in jobs:
            job.holders += 1
        try:
            for job in jobs:
                found = await asyncio.shield(job.task) | found
        finally:
            for job in jobs:
                job.holders -= 1
                if not job.holders:
                    job.task.cancel()
                    self._forget(job)
        return {index: found[key] for index, key in wanted.keys.items()}

    def prepare(self, wanted: WantedOutputs) -> None:
        """Starts on outputs that will be asked for, whether or not anybody waits."""
        self._start(wanted)
        for job in {self._jobs[key] for key in wanted.keys.values() if key in self._jobs}:
            job.holders += 1

    async def at_threshold(self, text: str, result: Result, threshold: float) -> Result:
        if result.scores is None or threshold == self.policy.threshold:
            return result
        edit = self.pruner.editor.at_threshold(threshold).edit_output
        return result._replace(output=await asyncio.to_thread(edit, text, result.scores))

    def _start(self, wanted: WantedOutputs) -> None:
        new = {
            i: k for i, k in wanted.keys.items() if k not in self._results and k not in self._jobs
        }
        if not new:
            return
        if self._queued >= self.limits.queue:
            raise Busy
        job = _Job(asyncio.create_task(self._run(WantedOutputs(wanted.messages, new))))
        job.task.add_done_callback(lambda _: self._forget(job))
        self._jobs |= dict.fromkeys(new.values(), job)
        self._queued += 1

    def _forget(self, job: _Job) -> None:
        keys = [key for key, other in self._jobs.items() if other is job]
        for key in keys:
            del self._jobs[key]
        self._queued -= bool(keys)

    async def _run(self, wanted: WantedOutputs) -> dict[str, Result]:
        """A failure that would recur is cached too, so the output stays whole from then on."""
        device = SharedDevice(self.batcher, self._cores)
        try:
            scoring = self._threads.submit(self._score, wanted.messages, wanted.keys.keys(), device)
            scored = await asyncio.wrap_future(scoring)
            results = {wanted.keys[index]: result for index, result in scored.items()}
        except asyncio.CancelledError:
            device.abandon()
            raise
        except Exception as error:
            self.metrics.failures.labels("scoring").inc()
            failed = Result(error=failures.report("not pruned", error))
            results = dict.fromkeys(wanted.keys.values(), failed)
            if not isinstance(error, PrunerError):
                return results
        for key, result in results.items():
            if _size(result) <= self._results.maxsize:
                self._results[key] = result
        return results

    def _score(
        self, messages: Sequence[Message], wanted: Collection[int], device: SharedDevice
    ) -> dict[int, Result]:
        most = self.limits.output_lines
        too_long = Result(error=f"the output has more than {most:,} lines")
        results = {index: too_long for index in wanted if count_lines(messages[index].text) > most}
        self.metrics.failures.labels("too_long").inc(len(results))
        scorer = replace(self.pruner.scorer, source=device)
        with self._cores:
            outputs = measure_outputs(messages, {*wanted} - results.keys(), self.tokenizer)
            (scores,) = scorer.score([scorer.request(messages, outputs)])
            for index, lines in scores.items():
                outputs[index].fill(lines)
            return results | {i: self._edit(messages[i].text, o) for i, o in outputs.items()}

    def _edit(self, text: str, scores: OutputScores) -> Result:
        self.metrics.outputs.labels("prefill").inc()
        if not scores.is_finite:
            self.metrics.failures.labels("not_finite").inc()
            failures.log.warning("an output was left whole, because its scores were not finite")
            return Result(error="the scores were not finite")
        return Result(scores, self.pruner.editor.edit_output(text, scores))


def _size(result: Result) -> int:
    if result.scores is None or result.output is None:
        return _ENTRY_BYTES + sys.getsizeof(result.error)
    arrays = sum(array.nbytes for array in (*result.scores, result.output.kept))
    return _ENTRY_BYTES + arrays + sys.getsizeof(result.output.text)
