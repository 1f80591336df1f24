"""Shares the device among requests: their windows are packed together, first come first served."""

import collections
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

import numpy as np

from jax_pruner.encoding.packing import aligned
from jax_pruner.encoding.template import Prompt
from jax_pruner.scoring.scorer import StateSource
from jax_pruner.serving.metrics import Metrics

type _Waiting = tuple[Sequence[Prompt], Future[list[np.ndarray]]]


class Batcher:
    def __init__(self, source: StateSource, metrics: Metrics) -> None:
        self.source, self._metrics = source, metrics
        self.is_failing = False  # Whether the last batch failed.
        self._waiting = collections.deque[_Waiting]()
        self._device = ThreadPoolExecutor(1)

    def submit(self, windows: Sequence[Prompt]) -> Future[list[np.ndarray]]:
        result = Future[list[np.ndarray]]()
        self._waiting.append((windows, result))
        self._device.submit(self._run_next_batch)
        return result

    def _run_next_batch(self) -> None:
        batch, room = list[_Waiting](), self.source.batch_tokens
        while self._waiting:
            windows, result = self._waiting[0]
            room -= sum(aligned(len(window.token_ids)) for window in windows)
            if batch and room < 0:
                break
            if self._waiting.popleft()[1].set_running_or_notify_cancel():
                batch.append((windows, result))
        if not batch:
            return
        before = self.source.tokens_prefilled
        try:
            values = iter(self.source.read([window for windows, _ in batch for window in windows]))
        except Exception as error:
            self.is_failing = True
            for _, result in batch:
                result.set_exception(error)
            return
        self.is_failing = False
        self._metrics.batches.inc()
        self._metrics.tokens_prefilled.inc(self.source.tokens_prefilled - before)
        for windows, result in batch:
            result.set_result([next(values) for _ in windows])


class SharedDevice(StateSource):
    """One request's source of states. It queues a batch at a time, so that others get turns.

    The request's thread holds one of the `cores`, and gives it up while it waits for the device.
    """

    def __init__(self, batcher: Batcher, cores: threading.Semaphore) -> None:
        self._batcher, self._cores = batcher, cores
        self.tokens_at_once = batcher.source.batch_tokens
        self._latest, self.is_abandoned = Future[list[np.ndarray]](), False

    def read(self, windows: Sequence[Prompt]) -> list[np.ndarray]:
        if self.is_abandoned:
            raise CancelledError
        self._latest = self._batcher.submit(windows)
        self._cores.release()
        try:
            return self._latest.result()
        finally:
            self._cores.acquire()

    def abandon(self) -> None:
        self.is_abandoned = True
        self._latest.cancel()
