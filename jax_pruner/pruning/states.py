"""Prunes from hidden states that are already there, such as an inference engine's."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, Int

from jax_pruner import hosts
from jax_pruner.encoding.gathering import OutputTokens
from jax_pruner.encoding.hints import line_hints
from jax_pruner.encoding.packing import pack
from jax_pruner.encoding.template import Prompt
from jax_pruner.encoding.tokenizer import Tokenizer
from jax_pruner.errors import PrunerError
from jax_pruner.head.line_head import LineHead
from jax_pruner.head.manifest import DEFAULT_HEAD, Manifest
from jax_pruner.head.saving import Head, open_head
from jax_pruner.lines import count_lines, lines_at
from jax_pruner.pruning.latest import Latest
from jax_pruner.pruning.policy import Policy
from jax_pruner.pruning.prefill import apply_head
from jax_pruner.pruning.reader import identify, refuse_mismatch
from jax_pruner.pruning.readout import FEWEST_LINES_ALONE, fields_for, line_scores
from jax_pruner.trajectories import Message

FEWEST_TOKENS = 512  # States are padded to this times a power of 2, so that few shapes compile.
_TOKENS_IN_LAST = 4  # The text of one token, tokenised alone: a character may take one per byte.
_apply_head = jax.jit(apply_head)


@dataclass
class StatePruner:
    """A head and a tokenizer, without the backbone's weights."""

    head: Head
    manifest: Manifest
    tokenizer: Tokenizer
    policy: Policy = field(default_factory=Policy)

    @classmethod
    def from_pretrained(
        cls,
        head: str | os.PathLike[str] | None = None,
        *,
        backbone: str | None = None,
        policy: Policy | None = None,
    ) -> Self:
        """As `Pruner.from_pretrained`, but reads only the backbone's config and tokenizer."""
        hosts.cache_compilations()
        module, manifest = open_head(DEFAULT_HEAD if head is None else head, backbone)
        named = manifest.reads.backbone
        files = named.files(backbone)
        refuse_mismatch(named, identify(files, by_weights=False))
        return cls(module, manifest, Tokenizer(files.json("tokenizer.json")), policy or Policy())

    def prune(
        self,
        text: str,
        states: Float[ArrayLike, "T D"],
        starts: Int[ArrayLike, "T"],
        history: Sequence[Any] = (),
        call: Any = None,
    ) -> str:
        """`text` is the output of `call`, after the chat messages in `history`.

        `states` are the head's layer's, for a run of tokens that covers `text`. `starts` says at
        which character of `text` each token starts; those wholly outside it are ignored.
        """
        policy, states, starts = self.policy, np.asarray(states), np.asarray(starts)
        if policy.budget or policy.keep_last or policy.keep_used:
            raise PrunerError("a budget, keep_last and keep_used need a whole trajectory")
        width = self.manifest.reads.backbone.width
        if starts.ndim != 1 or states.shape != (len(starts), width):
            raise PrunerError(
                f"states must be [tokens, {width}] and starts [tokens], "
                f"not {list(states.shape)} and {list(starts.shape)}"
            )
        latest, outputs = Latest.read(text, history, call), {}
        messages = latest.trajectory.messages
        for index in latest.candidates(policy):
            if (offset := latest.start_of(index)) is None:
                continue
            scores = self._score(messages[: index + 1], states, starts.astype(int) - offset)
            if not np.isfinite(scores).all():
                warnings.warn("an output was left whole: its scores were not finite", stacklevel=2)
            outputs[index] = policy.apply(messages[index].text, scores, self.tokenizer)
        return latest.rewritten(outputs)

    def _score(
        self,
        messages: Sequence[Message],
        states: Float[np.ndarray, "T D"],
        starts: Int[np.ndarray, "T"],
    ) -> Float[np.ndarray, "N"]:
        """The lines of the last message."""
        index, text = len(messages) - 1, messages[-1].text
        self._check_cover(text, starts)
        first, stop = np.searchsorted(starts, [0, len(text)])
        first -= starts[first] > 0  # A token that starts in the wrapper and reaches into the text.
        states, lines = states[first:stop].astype(np.float32), lines_at(text, starts[first:stop])
        layers, count = self.manifest.reads.layers, count_lines(text)
        if layers[max(layers)] == "rms":
            with np.errstate(all="ignore"):  # What is not finite is reported once, as scores.
                states /= np.sqrt(np.einsum("td,td->t", states, states) / states.shape[1])[:, None]
        prompt = Prompt(np.zeros_like(lines), np.full_like(lines, index), lines)
        values = read_out(self.head, states, prompt, {index: count})
        hints = line_hints(messages, [index])[index] if isinstance(self.head, LineHead) else None
        output = OutputTokens(
            count, lines, values, np.empty((count, 0)) if hints is None else hints
        )
        return line_scores(self.head, {index: output}, FEWEST_LINES_ALONE)[index]

    def _check_cover(self, text: str, starts: Int[np.ndarray, "T"]) -> None:
        """An engine's prefix cache or length limit can leave out the states of either end."""
        if (np.diff(starts) < 0).any():
            raise PrunerError("starts must not decrease")
        if not len(starts) or starts[0] > 0:
            raise PrunerError("the states must cover the output, but its first token is missing")
        if starts[-1] < 0 or self.tokenizer.count([text[starts[-1] :]]) > _TOKENS_IN_LAST:
            raise PrunerError("the states must cover the output, but its last tokens are missing")


def read_out(
    head: Head, states: Float[np.ndarray, "T D"], prompt: Prompt, line_counts: Mapping[int, int]
) -> list[np.ndarray]:
    """What a prefill gives `line_scores`, for each token of `prompt`."""
    size = max(FEWEST_TOKENS, 1 << (len(states) - 1).bit_length())
    ((batch, _),) = pack([(prompt, line_counts)], [size], 1)
    fields = _apply_head(head, np.pad(states, [(0, size - len(states)), (0, 0)])[None], batch)
    return [np.asarray(fields[name])[0, : len(states)] for name in fields_for(head)]
