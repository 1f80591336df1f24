"""Shares the device among requests: their windows are packed together, first come first served."""

import asyncio
import collections
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from jax_pruner.encoding.encoder import Encoded
from jax_pruner.encoding.gathering import OutputTokens
from jax_pruner.encoding.packing import aligned, row_lengths
from jax_pruner.encoding.template import Prompt
from jax_pruner.pruning.pruner import Pruner
from jax_pruner.pruning.readout import fields_for
from jax_pruner.serving.limits import Limits
from jax_pruner.serving.metrics import Metrics
from jax_pruner.serving.prefixes import PrefixPipeline

Outputs = dict[int, OutputTokens]


class Batcher:
    def __init__(self, pruner: Pruner, limits: Limits, metrics: Metrics) -> None:
        self.pipeline, self._metrics = replace(pruner.reader.pipeline), metrics
        if pruner.manifest.reads.window.rule == "history":
            self.pipeline = cached = PrefixPipeline(self.pipeline, pruner.head, limits.prefix_bytes)
            metrics.cache_bytes.labels("prefixes").set_function(lambda: cached.pasts.currsize)
        self.is_failing = False  # Whether the last batch failed.
        self._fields = fields_for(pruner.head)
        self._batch_tokens = self.pipeline.row_tokens * self.pipeline.prefiller.rows_per_batch
        self._waiting = collections.deque[tuple[Encoded, asyncio.Future[Outputs]]]()
        self._device = ThreadPoolExecutor(1)
        self._worker: asyncio.Task[None] | None = None

    def compile(self) -> None:
        """Runs each shape that a batch can have."""
        if isinstance(self.pipeline, PrefixPipeline):
            return self.pipeline.compile()
        for length in row_lengths(self.pipeline.row_tokens):
            zeros = np.zeros(length, np.int32)
            encoded = Encoded([Prompt(zeros, zeros, zeros)], {0: 1})
            self.pipeline.run_block([encoded], self._fields)

    async def prefill(self, encoded: Encoded) -> Outputs:
        """Queues a batch's worth at a time, so that a long output holds no short one up."""
        pieces = collections.defaultdict(list)
        for part in self._parts(encoded):
            result = asyncio.get_running_loop().create_future()
            self._waiting.append((part, result))
            if self._worker is None or self._worker.done():
                self._worker = asyncio.create_task(self._work())
            for index, piece in (await result).items():
                pieces[index].append(piece)
        return {index: _joined(parts) for index, parts in pieces.items()}

    def _parts(self, encoded: Encoded) -> Iterator[Encoded]:
        part: list[Prompt] = []
        for segment in encoded.segments:
            if part and _tokens([*part, segment]) > self._batch_tokens:
                yield replace(encoded, segments=part)
                part = []
            part.append(segment)
        yield replace(encoded, segments=part)

    async def _work(self) -> None:
        while batch := self._next_batch():
            running = self._device.submit(self._run, [part for part, _ in batch])
            await asyncio.gather(asyncio.wrap_future(running), return_exceptions=True)
            error = running.exception()
            self.is_failing = error is not None
            for number, (_, result) in enumerate(batch):
                if result.cancelled():
                    continue
                if error:
                    result.set_exception(error)
                else:
                    result.set_result(running.result()[number])

    def _next_batch(self) -> list[tuple[Encoded, asyncio.Future[Outputs]]]:
        batch: list[tuple[Encoded, asyncio.Future[Outputs]]] = []
        room = self._batch_tokens
        while self._waiting:
            part, result = self._waiting[0]
            if not result.cancelled():
                room -= _tokens(part.segments)
                if batch and room < 0:
                    break
                batch.append((part, result))
            self._waiting.popleft()
        return batch

    def _run(self, parts: list[Encoded]) -> list[Outputs]:
        before = self.pipeline.tokens_prefilled
        results = list(self.pipeline.run_block(parts, self._fields))
        self._metrics.batches.inc()
        self._metrics.tokens_prefilled.inc(self.pipeline.tokens_prefilled - before)
        return results


def _tokens(segments: list[Prompt]) -> int:
    return sum(aligned(len(segment.token_ids)) for segment in segments)


def _joined(pieces: list[OutputTokens]) -> OutputTokens:
    columns = zip(*([piece.lines, *piece.values] for piece in pieces), strict=True)
    lines, *values = map(np.concatenate, columns)
    return pieces[0]._replace(lines=lines, values=values)
