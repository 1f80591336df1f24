"""Prefill under the `history` window rule, going on from the state that earlier turns left."""

import hashlib
import itertools
from collections.abc import Sequence

import cachetools
import jax
import numpy as np
from jaxtyping import Float, Int

from jax_pruner.backbones.chunks import longest_chunk
from jax_pruner.backbones.model import Past
from jax_pruner.encoding.encoder import Encoded
from jax_pruner.encoding.template import Prompt
from jax_pruner.head.saving import Head
from jax_pruner.pruning.pipeline import Pipeline
from jax_pruner.pruning.states import FEWEST_TOKENS, read_out
from jax_pruner.serving.failures import log
from jax_pruner.serving.limits import MIB


class PrefixPipeline(Pipeline):
    """Runs each window in steps of one size, counted from its start.

    So a token's arithmetic is the same whatever was cached, and only the cache's length varies.
    """

    def __init__(self, plain: Pipeline, head: Head, cache_bytes: int) -> None:
        super().__init__(plain.prefiller, plain.window_tokens)
        self._head, self._backbone = head, plain.prefiller.backbone
        self._step = longest_chunk(self._backbone.platform) // 8
        self.pasts = cachetools.LRUCache[bytes, Past](cache_bytes, _size)

    def compile(self) -> None:
        """The cache doubles as it fills, so a step either grows it or finds it large enough."""
        ids, past = np.zeros((1, self._step), np.int32), None
        for number, start in enumerate(range(0, self.window_tokens, self._step)):
            if number.bit_count() <= 1 or (number - 1).bit_count() == 1:
                past = past and past._replace(lengths=np.array([start]))
                states, past = self._backbone.extend(ids, past, np.array([1]))
        for power in range((self.window_tokens // FEWEST_TOKENS).bit_length() + 1):
            zeros = np.zeros(min(FEWEST_TOKENS << power, self.window_tokens), np.int32)
            read_out(self._head, np.asarray(states)[0, zeros], Prompt(zeros, zeros, zeros), {0: 1})
        if past and _size(past) > self.pasts.maxsize:
            log.warning(
                "a full window's state takes %d MiB, more than --prefix-cache-mb: "
                "long chats will be prefilled again at each turn",
                -(-_size(past) // MIB),
            )

    def prefill(
        self, block: list[Encoded], wanted: list[Encoded], fields: Sequence[str]
    ) -> list[list[np.ndarray]]:
        results = []
        for encoded, marks in zip(block, wanted, strict=True):
            for segment, marked in zip(encoded.segments, marks.segments, strict=True):
                first = int(np.argmax(segment.lines >= 0))
                states = self._states_from(first, segment.token_ids)
                tail = Prompt(*(column[first:] for column in segment))
                arrays = read_out(self._head, states, tail, encoded.line_counts)
                results.append([array[marked.lines[first:] >= 0] for array in arrays])
        return results

    def _states_from(self, first: int, token_ids: Int[np.ndarray, "T"]) -> Float[np.ndarray, "S D"]:
        """Saves the past where `first` lies and at the end: the next turn holds these tokens
        pruned or whole, and a recurrent state cannot be wound back."""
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
