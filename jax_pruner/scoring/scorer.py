"""Scores the lines of tool outputs in two stages. Every pruner goes through this. No JAX.

Reading is costly, and sees only the past: a backbone's states become a few values for each line.
Deciding is cheap: a head turns those values, and hints from the chat, into scores.
"""

import collections
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int

from jax_pruner.encoding.encoder import Encoder
from jax_pruner.encoding.packing import aligned
from jax_pruner.encoding.template import Prompt
from jax_pruner.heads.features import LineFeatures, line_features, probabilities
from jax_pruner.heads.hints import Hints
from jax_pruner.lines import count_lines
from jax_pruner.streams import in_blocks
from jax_pruner.trajectories.model import Message

# A head decides this many lines at a time, so its memory depends on neither a run nor an output.
LINES_AT_ONCE = 2048
_CONTEXT_LINES = 64  # A longer output is decided in stretches, which see this far past each end.

type LineScores = Float[np.ndarray, "N"]  # From 0 to 1.
type ScoresByMode = dict[int, Float[np.ndarray, "modes N"]]  # By message index.


class ScoringHead(Protocol):
    """A head in Flax or in PyTorch. `heads.base.Head` describes these."""

    hints: ClassVar[type[Hints]]

    def read_window(self, states: Any, window: Prompt) -> Float[np.ndarray, "N *F"]: ...

    def decide(self, outputs: Sequence[LineFeatures]) -> list[Float[np.ndarray, "N"]]: ...


class StateSource:
    """Where states come from: a packed prefill, a prefix cache or an engine."""

    rows_per_batch: int = 1
    batch_tokens: int = 1
    tokens_at_once: int = 1  # How many tokens of windows are best given to `read` together.
    spans_hosts: bool = False  # If so, every host must read the same windows.
    tokens_prefilled: int = 0
    padding: int = 0  # Tokens, besides those.
    on_batch: Callable[[], object] = staticmethod(lambda: None)

    def read(self, windows: Sequence[Prompt]) -> list[np.ndarray]:
        """For each window, the values at its `tokens_read`."""
        raise NotImplementedError

    def tokens_read(self, window: Prompt) -> Bool[np.ndarray, "T"]:
        return window.line_ends

    def compile(self) -> None:
        """Compiles whatever `read` runs."""


@dataclass
class EngineStates(StateSource):
    """States from a function that is given each window's token ids."""

    engine: Callable[[Int[np.ndarray, "T"]], Any]
    head: ScoringHead

    def read(self, windows: Sequence[Prompt]) -> list[np.ndarray]:
        return [self.head.read_window(self.engine(w.token_ids), w) for w in windows]


class NoStates(StateSource):
    """For a head that needs no backbone."""

    tokens_at_once = 2**16

    def read(self, windows: Sequence[Prompt]) -> list[np.ndarray]:
        return [np.empty((len(window.lines), 2, 0), np.float16) for window in windows]


class LinesOnly:
    """Takes the encoder's place for such a head: an output is one window, with a token a line."""

    def encode(
        self, messages: Sequence[Message], wanted: Collection[int], tasks: Sequence[str] = ()
    ) -> list[Prompt]:
        numbered = ((i, np.arange(count_lines(messages[i].text))) for i in sorted(wanted))
        return [Prompt(0 * n, 0 * n + index, n, 0 * n + len(n)) for index, n in numbered]

    def tasks(self, messages: Sequence[Message]) -> list[str]:
        return []


class Request(NamedTuple):
    """Some outputs of one chat, tokenised and ready to be scored."""

    windows: list[Prompt]
    hints: Iterator[tuple[int, Float[np.ndarray, "N C"]]]  # Worked out only when they are needed.


class Reading(NamedTuple):
    """What was read of one output, over all its windows."""

    chat: int  # Its chat's place among those that were read together.
    output: int  # Its index among the messages.
    lines: Int[np.ndarray, "T"]  # The line of each row of `values`.
    values: np.ndarray


@dataclass(frozen=True)
class Scorer:
    encoder: Encoder | LinesOnly
    source: StateSource
    head: ScoringHead

    def request(
        self, messages: Sequence[Message], wanted: Collection[int], hindsight: bool = False
    ) -> Request:
        """Tokenises the `wanted` outputs. This needs no device, so it can run ahead in a thread."""
        wanted = [index for index in wanted if messages[index].text]
        hints = self.head.hints.of(messages, wanted, hindsight)
        return Request(self.encoder.encode(messages, wanted), hints)

    def requests_in_turn(
        self, messages: list[Message], wanted: Sequence[int], hindsight: bool = False
    ) -> Iterator[Request]:
        """One request for each output. Between them, the caller may prune it in `messages`."""
        tasks, hints = self.encoder.tasks(messages), self.head.hints.of(messages, wanted, hindsight)
        return (Request(self.encoder.encode(messages, [index], tasks), hints) for index in wanted)

    def score(self, requests: Sequence[Request], past_too: bool = False) -> list[ScoresByMode]:
        """For each request, its outputs' scores by their index. The requests share batches.

        `past_too` adds a second row of scores, which are as if no later turn were known.
        """
        readings = read_outputs(self.source, [request.windows for request in requests])
        stretches = (s for r in readings for s in _stretches(r, requests[r.chat]))
        parts = collections.defaultdict(list)
        for batch in in_blocks(stretches, _Stretch.size, LINES_AT_ONCE, may_exceed=False):
            modes = [[stretch.features for stretch in batch]]
            if past_too and self.head.hints.PAST_COUNT < self.head.hints.COUNT:
                modes.append(
                    [f._replace(hints=self.head.hints.past_only(f.hints)) for f in modes[0]]
                )
            for stretch, *logits in zip(batch, *map(self.head.decide, modes), strict=True):
                parts[stretch.chat, stretch.output].append(np.stack(logits)[:, stretch.own_lines])
        scores: list[ScoresByMode] = [{} for _ in requests]
        for (chat, output), pieces in parts.items():
            scores[chat][output] = probabilities(np.concatenate(pieces, axis=1))
        return scores


def read_outputs(source: StateSource, chats: Iterable[Sequence[Prompt]]) -> Iterator[Reading]:
    """Reads each chat's windows, and gives each output as soon as all of it has been read."""

    def pieces() -> Iterator[Reading]:
        numbered = ((chat, window) for chat, windows in enumerate(chats) for window in windows)
        for group in in_blocks(
            numbered, lambda w: aligned(len(w[1].lines)), source.tokens_at_once, may_exceed=False
        ):
            results = source.read([window for _, window in group])
            for (chat, window), values in zip(group, results, strict=True):
                is_read = source.tokens_read(window)
                outputs, lines = window.outputs[is_read], window.lines[is_read]
                starts = np.flatnonzero(np.diff(outputs, prepend=-1)).tolist()
                for start, stop in itertools.pairwise([*starts, len(outputs)]):
                    yield Reading(chat, int(outputs[start]), lines[start:stop], values[start:stop])

    for key, group in itertools.groupby(pieces(), lambda piece: piece[:2]):
        yield Reading(*key, *map(np.concatenate, zip(*(p[2:] for p in group), strict=True)))


class _Stretch(NamedTuple):
    chat: int
    output: int
    features: LineFeatures
    own_lines: slice  # The others are only context.

    def size(self) -> int:
        return len(self.features.values)


def _stretches(reading: Reading, request: Request) -> Iterator[_Stretch]:
    hints = next(hints for index, hints in request.hints if index == reading.output)
    count = len(hints)
    step = count if count <= LINES_AT_ONCE else LINES_AT_ONCE - 2 * _CONTEXT_LINES
    for start in range(0, count, step):
        shown = slice(max(start - _CONTEXT_LINES, 0), start + step + _CONTEXT_LINES)
        features = line_features(count, reading.lines, reading.values, hints, shown)
        own_lines = slice(start - shown.start, start - shown.start + step)
        yield _Stretch(reading.chat, reading.output, features, own_lines)
