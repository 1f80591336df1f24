"""`Pruner` and `StatePruner`, and loading the backbone that a head was trained on."""

import functools
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, Int

from jax_pruner import hosts
from jax_pruner.backbones import Precision, load_backbone, read_config
from jax_pruner.encoding.encoder import Encoder
from jax_pruner.encoding.template import Prompt
from jax_pruner.errors import PrunerError
from jax_pruner.heads.base import Head
from jax_pruner.heads.manifest import Manifest, StateSpec
from jax_pruner.heads.saving import identify, open_head
from jax_pruner.hub import ModelFiles
from jax_pruner.lines import count_lines, lines_at, original
from jax_pruner.policy.newest import NewestOutput
from jax_pruner.policy.policy import Policy
from jax_pruner.scoring.prefill import PackedPrefill, Prefilled
from jax_pruner.scoring.pruner import BasePruner
from jax_pruner.scoring.scorer import (
    EngineStates,
    LinesOnly,
    NoStates,
    Request,
    Scorer,
    ScoresByMode,
    StateSource,
)
from jax_pruner.storage import Place
from jax_pruner.trajectories import read_trajectory

_TOKENS_IN_LAST = 4  # The text of one token, tokenised alone: a character may take one per byte.


@dataclass(kw_only=True)
class Pruner(BasePruner):
    head: Head
    manifest: Manifest

    @classmethod
    def from_pretrained(
        cls,
        head: Place | None = None,
        *,
        backbone: str | None = None,
        precision: Precision | None = None,
        policy: Policy | None = None,
        allow_other_weights: bool = False,
    ) -> Self:
        """Loads a head (`default`, `light`, a folder or a Hub name) and the backbone that it names.

        `backbone` is another place to find that same model, such as a local copy. The paper's
        own heads name no backbone, and need it. `allow_other_weights` accepts a fine-tuned copy.
        """
        hosts.cache_compilations()
        module, manifest = open_head(head, backbone, allow_other_weights)
        if precision is not None:
            spec = StateSpec.parse(dict(manifest.reads) | {"precision": precision}, "")
            manifest = manifest.model_copy(update={"reads": spec})
        files = manifest.reads.backbone.files(backbone)
        encoder, scorer = (
            Encoder.load(files, manifest.reads.window),
            Scorer(LinesOnly(), NoStates(), module),
        )
        if manifest.reads.width:
            scorer = Scorer(encoder, cls._open_source(manifest.reads, files, module), module)
        return cls(scorer, files, encoder, policy or Policy(), head=module, manifest=manifest)

    def prefill(self, messages: Any) -> Iterator[Prefilled]:
        """For a token head: the hidden states and line masks of a chat's outputs, batch by batch.

        The masks are the head's own votes at the policy's threshold, before any guard.
        """
        trajectory, source = read_trajectory(messages), self.scorer.source
        if not isinstance(source, PackedPrefill):
            raise PrunerError("this pruner has no backbone to prefill with")
        windows = self.scorer.encoder.encode(trajectory.messages, trajectory.outputs)
        return source.with_masks(windows, self.policy.threshold)

    def prune_from_states(
        self,
        text: str,
        states: Float[ArrayLike, "T D"],
        starts: Int[ArrayLike, "T"],
        history: Sequence[Any] = (),
        call: Any = None,
    ) -> str:
        """Prunes `text`, the output of `call` after the chat messages in `history`.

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
        newest = NewestOutput.read(text, history, call)
        if not self.manifest.reads.width:
            return self.prune_newest(newest).text
        score = functools.partial(self._score_states, newest, states, starts.astype(int))
        return self.prune_newest(newest, score).text

    @property
    def digest(self) -> str:
        """Of all that decides its results."""
        digest = hashlib.sha256(repr((self.manifest.reads, self.files, self.policy)).encode())
        for weights in jax.tree.leaves(self.head):
            digest.update(np.asarray(weights).tobytes())
        return digest.hexdigest()

    @staticmethod
    def _open_source(spec: StateSpec, files: ModelFiles, head: Head) -> StateSource:
        return open_prefill(spec, files, head)

    def _score_states(
        self,
        newest: NewestOutput,
        states: Float[np.ndarray, "T D"],
        starts: Int[np.ndarray, "T"],
        wanted: list[int],
    ) -> ScoresByMode:
        """Each piece of the output is one window, whose token ids are its rows in `states`."""
        messages, layers, windows = newest.trajectory.messages, self.manifest.reads.layers, []
        for index in wanted:
            if (offset := newest.start_of(index)) is None:
                continue
            text, own_starts = messages[index].text, starts - offset
            self._check_cover(original(text), own_starts)
            first, stop = np.searchsorted(own_starts, [0, len(original(text))])
            first -= (
                own_starts[first] > 0
            )  # This token starts in the wrapper, and reaches the text.
            lines = lines_at(text, own_starts[first:stop])
            outputs, counts = np.full_like(lines, index), np.full_like(lines, count_lines(text))
            windows.append(Prompt(np.arange(first, stop), outputs, lines, counts))

        def given(rows: Int[np.ndarray, "T"]) -> Float[np.ndarray, "T D"]:
            x = states[rows].astype(np.float32)
            if layers[max(layers)] == "rms":
                with np.errstate(all="ignore"):  # What is not finite is reported later, as scores.
                    x /= np.sqrt(np.einsum("td,td->t", x, x) / x.shape[1])[:, None]
            return x

        scorer = replace(self.scorer, source=EngineStates(given, self.head))
        return scorer.score([Request(windows, self.head.hints.of(messages, wanted))])[0]

    def _check_cover(self, text: str, starts: Int[np.ndarray, "T"]) -> None:
        """An engine's prefix cache or length limit can leave out the states of either end."""
        if (np.diff(starts) < 0).any():
            raise PrunerError("starts must not decrease")
        if not len(starts) or starts[0] > 0:
            raise PrunerError("the states must cover the output, but its first token is missing")
        if starts[-1] < 0 or self.editor.tokenizer.count([text[starts[-1] :]]) > _TOKENS_IN_LAST:
            raise PrunerError("the states must cover the output, but its last tokens are missing")


class StatePruner(Pruner):
    """Prunes from hidden states that an engine has made. It loads no backbone weights."""

    prune = Pruner.prune_from_states  # type: ignore[assignment]

    @staticmethod
    def _open_source(spec: StateSpec, files: ModelFiles, head: Head) -> StateSource:
        spec.backbone.refuse_mismatch(identify(files))
        return EngineStates(_no_engine, head)


def _no_engine(token_ids: Int[np.ndarray, "T"]) -> NoReturn:
    raise PrunerError("a StatePruner has no backbone: give it states, or use a Pruner")


def open_prefill(spec: StateSpec, files: ModelFiles, head: Head | None = None) -> PackedPrefill:
    """Loads the backbone in `files`, after checking that it is the one that `spec` names."""
    depth, context = max(spec.layers), read_config(files.json("config.json")).max_positions
    spec.backbone.refuse_mismatch(identify(files, depth=0))  # Before any more is downloaded.
    if spec.window.max_tokens > context:
        raise PrunerError(
            f"window.max_tokens is {spec.window.max_tokens}, but {files.name} reads {context}"
        )
    backbone = load_backbone(files.name, spec.precision, layer=depth, revision=files.revision)
    spec.backbone.refuse_mismatch(identify(files, depth))
    return PackedPrefill(backbone, list(spec.layers), head, spec.window.max_tokens)
