"""Prefill under the `history` window rule, going on from the state that earlier turns left."""

import hashlib
import itertools
import logging
from collections.abc import Sequence

import cachetools
import jax
import numpy as np
from jaxtyping import Float, Int

from jax_pruner.backbones.chunks import longest_chunk
from jax_pruner.backbones.model import Backbone, Past
from jax_pruner.encoding.template import Prompt
from jax_pruner.heads.base import SHORTEST_WINDOW, Head
from jax_pruner.scoring.scorer import StateSource


class PrefixCache(StateSource):
    """Runs each window in steps of one size, counted from its start.

    So results do not depend on what was cached.
    """

    def __init__(
        self, backbone: Backbone, head: Head, window_tokens: int, cache_bytes: int
    ) -> None:
        self._backbone, self._head, self._window_tokens = backbone, head, window_tokens
        self._step = longest_chunk(backbone.platform) // 8
        self.pasts = cachetools.LRUCache[bytes, Past](cache_bytes, _size)

    def read(self, windows: Sequence[Prompt]) -> list[np.ndarray]:
        results = []
        for window in windows:
            first = int(np.argmax(window.lines >= 0))
            tail = Prompt(*(column[first:] for column in window))
            results.append(self._head.read_window(self._states_from(first, window.token_ids), tail))
        return results

    def compile(self) -> None:
        """A past doubles as it fills, so a step either grows it or finds it large enough."""
        ids, past = np.zeros((1, self._step), np.int32), None
        for number, start in enumerate(range(0, self._window_tokens, self._step)):
            if number.bit_count() <= 1 or (number - 1).bit_count() == 1:
                past = past and past._replace(lengths=np.array([start]))
                states, past = self._backbone.extend(ids, past, np.array([1]))
        for power in range((self._window_tokens // SHORTEST_WINDOW).bit_length() + 1):
            zeros = np.zeros((4, min(SHORTEST_WINDOW << power, self._window_tokens)), np.int32)
            self._head.read_window(np.asarray(states)[0, zeros[0]], Prompt(*zeros))
        if past and _size(past) > self.pasts.maxsize:
            logging.getLogger(__name__).warning(
                "a full window's state takes %d MiB, more than --prefix-cache-mb: "
                "long chats will be prefilled again at each turn",
                -(-_size(past) // 2**20),
            )

    def _states_from(self, first: int, token_ids: Int[np.ndarray, "T"]) -> Float[np.ndarray, "S D"]:
        """The states from token `first` on.

        The next turn holds these tokens either pruned or whole, and a recurrent state cannot be
        wound back. So the past is saved twice: where they start, and where they end.
        """
        steps = np.split(token_ids, range(self._step, len(token_ids), self._step))
        keys = list(itertools.accumulate(steps, _chained, initial=b""))
        before, whole = first // self._step, len(token_ids) // self._step
        done = next((n for n in range(before, 0, -1) if keys[n] in self.pasts), 0)
        past, states = self.pasts.get(keys[done]), []
        for number, ids in enumerate(steps[done:], done + 1):
            padded = np.pad(ids, (0, self._step - len(ids)))[None]
            result, past = self._backbone.extend(padded, past, np.array([len(ids)]))
            new = np.asarray(result)[0, : len(ids)]  # Waiting here keeps one past in flight.
            self.tokens_prefilled += len(ids)
            if number > before:
                states.append(new)
            if number in (before, whole) and _size(past) <= self.pasts.maxsize:
                self.pasts[keys[number]] = past
        return np.concatenate(states)[first % self._step :]


def _chained(key: bytes, token_ids: Int[np.ndarray, "T"]) -> bytes:
    return hashlib.sha256(key + token_ids.tobytes()).digest()


def _size(past: Past) -> int:
    return sum(array.nbytes for array in jax.tree.leaves(past.caches))
