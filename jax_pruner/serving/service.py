"""Prunes outputs for many requests at once, scoring each only once.

Its state belongs to the event loop, which leaves heavy steps to threads.
"""

import asyncio
import functools
import hashlib
import sys
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

import cachetools
import numpy as np
from jaxtyping import Float

from jax_pruner.encoding.gathering import OutputTokens
from jax_pruner.errors import PrunerError
from jax_pruner.lines import count_lines
from jax_pruner.pruning.policy import PrunedOutput
from jax_pruner.pruning.pruner import Pruner
from jax_pruner.pruning.readout import FEWEST_LINES_ALONE, compile_for_lines, line_scores
from jax_pruner.serving import failures
from jax_pruner.serving.batching import Batcher
from jax_pruner.serving.limits import Busy, Limits
from jax_pruner.serving.metrics import Metrics
from jax_pruner.trajectories import Message

_ENTRY_BYTES = 800  # A result's key, tuples and array headers.


class Ask(NamedTuple):
    """Outputs to prune, each with a digest of all that its scores depend on."""

    messages: Sequence[Message]
    keys: dict[int, bytes]


class Result(NamedTuple):
    """An output, pruned at the server's threshold; or only why it could not be."""

    scores: Float[np.ndarray, "N"] | None = None
    output: PrunedOutput | None = None
    error: str | None = None


@dataclass(eq=False)
class _Job:
    task: asyncio.Task[dict[bytes, Result]]
    holders: int = 0  # It is dropped when the last one leaves.


class Service:
    def __init__(self, pruner: Pruner, limits: Limits) -> None:
        self.pruner, self.limits, self.metrics = pruner, limits, Metrics()
        self.policy, self.tokenizer = pruner.policy, pruner.reader.encoder.tokenizer
        self.batcher = Batcher(pruner, limits, self.metrics)
        self._results = cachetools.LRUCache[bytes, Result](limits.result_bytes, _size)
        self._jobs: dict[bytes, _Job] = {}  # By the key of each output that one is scoring.
        self._queued = 0
        # Its own, so that a request which needs no scoring never waits for a thread.
        self._threads = ThreadPoolExecutor(4)
        self.metrics.queue.set_function(lambda: self._queued)
        self.metrics.cache_bytes.labels("results").set_function(lambda: self._results.currsize)

    def compile(self) -> None:
        self.batcher.compile()
        compile_for_lines(self.pruner.head, self.limits.output_lines)

    def ask(self, messages: Sequence[Message], wanted: Collection[int]) -> Ask:
        """Under `pinned` no system prompt is read, so one with a clock in it spoils no key."""
        reads_system = self.pruner.manifest.reads.window.rule == "history"
        digest, keys, wanted = hashlib.sha256(), {}, set(wanted)
        for index, message in enumerate(messages[: max(wanted, default=-1) + 1]):
            if reads_system or message.role != "system":
                sizes = (len(message.text), len(message.reasoning))
                calls = [
                    call and (call.name, call.arguments) for call in (message.call, *message.calls)
                ]
                digest.update(ascii((message.role, sizes, calls)).encode())
                digest.update(message.text.encode(errors="surrogatepass"))
            if index in wanted:
                keys[index] = digest.digest()
        return Ask(messages, keys)

    async def prune(self, ask: Ask) -> dict[int, Result]:
        """Raises `Busy` if that takes scoring, and the queue is full."""
        found = {key: self._results[key] for key in ask.keys.values() if key in self._results}
        self._start(ask)
        self.metrics.outputs.labels("cache").inc(len(found))
        jobs = {self._jobs[key] for key in ask.keys.values() if key not in found}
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
        return {index: found[key] for index, key in ask.keys.items()}

    def prepare(self, ask: Ask) -> None:
        """Starts on outputs that will be asked for, whether or not anybody waits."""
        self._start(ask)
        for job in {self._jobs[key] for key in ask.keys.values() if key in self._jobs}:
            job.holders += 1

    async def at_threshold(self, text: str, result: Result, threshold: float) -> Result:
        if result.scores is None or threshold == self.policy.threshold:
            return result
        apply = replace(self.policy, threshold=threshold).apply
        output = await asyncio.to_thread(apply, text, result.scores, self.tokenizer)
        return result._replace(output=output)

    def _start(self, ask: Ask) -> None:
        new = {i: k for i, k in ask.keys.items() if k not in self._results and k not in self._jobs}
        if not new:
            return
        if self._queued >= self.limits.queue:
            raise Busy
        job = _Job(asyncio.create_task(self._run(Ask(ask.messages, new))))
        job.task.add_done_callback(lambda _: self._forget(job))
        self._jobs |= dict.fromkeys(new.values(), job)
        self._queued += 1

    def _forget(self, job: _Job) -> None:
        keys = [key for key, other in self._jobs.items() if other is job]
        for key in keys:
            del self._jobs[key]
        self._queued -= bool(keys)

    async def _run(self, ask: Ask) -> dict[bytes, Result]:
        """A failure that would recur is cached too, so the output stays whole from then on."""
        try:
            scored = await self._score(ask.messages, ask.keys.keys())
            results = {ask.keys[index]: result for index, result in scored.items()}
        except Exception as error:
            self.metrics.failures.labels("scoring").inc()
            failed = Result(error=failures.report("not pruned", error))
            results = dict.fromkeys(ask.keys.values(), failed)
            if not isinstance(error, PrunerError):
                return results
        for key, result in results.items():
            if _size(result) <= self._results.maxsize:
                self._results[key] = result
        return results

    async def _score(
        self, messages: Sequence[Message], wanted: Collection[int]
    ) -> dict[int, Result]:
        most = self.limits.output_lines
        too_long = Result(error=f"the output has more than {most:,} lines")
        results = {index: too_long for index in wanted if count_lines(messages[index].text) > most}
        self.metrics.failures.labels("too_long").inc(len(results))
        encode = self.pruner.reader.encoder.encode
        aside = functools.partial(asyncio.get_running_loop().run_in_executor, self._threads)
        encoded = await aside(encode, messages, {*wanted} - results.keys())
        outputs = await self.batcher.prefill(encoded)
        for index in encoded.line_counts:
            results[index] = await aside(self._cut, messages[index], outputs[index])
            self.metrics.outputs.labels("prefill").inc()
        return results

    def _cut(self, output: Message, tokens: OutputTokens) -> Result:
        scores = line_scores(self.pruner.head, {0: tokens}, FEWEST_LINES_ALONE)[0]
        if not np.isfinite(scores).all():
            self.metrics.failures.labels("not_finite").inc()
            failures.log.warning("an output was left whole, because its scores were not finite")
            return Result(error="the scores were not finite")
        return Result(scores, self.policy.apply(output.text, scores, self.tokenizer))


def _size(result: Result) -> int:
    if result.scores is None or result.output is None:
        return _ENTRY_BYTES + sys.getsizeof(result.error)
    arrays = result.scores.nbytes + result.output.kept.nbytes
    return _ENTRY_BYTES + arrays + sys.getsizeof(result.output.text)
