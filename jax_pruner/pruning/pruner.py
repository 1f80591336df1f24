"""`Pruner`: scores tool outputs' lines, and applies a policy to them."""

import hashlib
import itertools
import os
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, Int

from jax_pruner import hosts
from jax_pruner.backbones import Precision
from jax_pruner.encoding.encoder import Encoded
from jax_pruner.errors import PrunerError
from jax_pruner.head.manifest import DEFAULT_HEAD, Manifest
from jax_pruner.head.saving import Head, open_head
from jax_pruner.head.spec import StateSpec
from jax_pruner.hub import ModelFiles
from jax_pruner.pruning import blocks
from jax_pruner.pruning.editor import Editor, Pruned
from jax_pruner.pruning.policy import Policy
from jax_pruner.pruning.reader import Reader
from jax_pruner.pruning.readout import Scores, fields_for, line_scores
from jax_pruner.pruning.scored import Scored
from jax_pruner.pruning.states import StatePruner
from jax_pruner.pruning.statistics import Statistics
from jax_pruner.trajectories import Message, Trajectory, read_trajectory
from jax_pruner.trajectories.rewriting import rewrite_document

Item = TypeVar("Item")


@dataclass
class Pruner:
    reader: Reader
    head: Head
    manifest: Manifest
    policy: Policy = field(default_factory=Policy)
    statistics: Statistics = field(default_factory=Statistics)  # Of all that it has pruned.
    backbone: str | None = None  # Where the backbone was found, if not where the manifest says.
    _editor: Editor | None = field(default=None, init=False, repr=False)

    @classmethod
    def from_pretrained(
        cls,
        head: str | os.PathLike[str] | None = None,
        *,
        backbone: str | None = None,
        precision: Precision | None = None,
        policy: Policy | None = None,
    ) -> Self:
        """Loads a head (by default the one in the package) and the backbone that it names.

        `backbone` is another place to find that same model, such as a local copy. The paper's
        own heads name no backbone, and need it.
        """
        hosts.cache_compilations()
        module, manifest = open_head(DEFAULT_HEAD if head is None else head, backbone)
        if precision is not None:
            spec = StateSpec.parse(dict(manifest.reads) | {"precision": precision}, "")
            manifest = manifest.model_copy(update={"reads": spec})
        reader = Reader.open(manifest.reads, module, backbone)
        return cls(reader, module, manifest, policy or Policy(), backbone=backbone)

    def prune(self, messages: Any) -> Any:
        """A pruned copy of a list of chat messages, or of a trajectory in any other format."""
        ((_, result),) = self._prune_documents([messages])
        if isinstance(result, PrunerError):
            raise result
        for problem in result.problems(self.policy):
            warnings.warn(f"the trajectory {problem}", stacklevel=2)
        return rewrite_document(messages, result.changes)

    def prune_many(self, trajectories: Iterable[Any]) -> Iterator[Any]:
        """As `prune`, lazily and in order. A broken one is given back as it is, with a warning."""
        for number, (document, result) in enumerate(self._prune_documents(trajectories), 1):
            if isinstance(result, PrunerError):
                self.statistics.broken_rows += 1
                warnings.warn(f"trajectory {number} was not pruned: {result}", stacklevel=2)
                yield document
                continue
            for problem in result.problems(self.policy):
                warnings.warn(f"trajectory {number} {problem}", stacklevel=2)
            yield rewrite_document(document, result.changes)

    def prune_blocks(
        self,
        items: Iterable[Item],
        trajectories_of: Callable[[Item], Sequence[Trajectory]],
        score_all: bool = False,
    ) -> Iterator[tuple[Item, list[Pruned | PrunerError]]]:
        """Packs each item's trajectories together, while a thread tokenises the next item's.

        `score_all` also scores the outputs that only the policy's options keep whole.
        """
        editor, is_online = self.editor, self.policy.history == "pruned"
        choose = self.policy.eligible if score_all else editor.wanted

        def prepare(item: Item) -> list[_Work]:
            block = [
                _Work(t, Scored.measure(t, choose(t), editor.tokenizer), list(t.messages))
                for t in trajectories_of(item)
            ]
            for work in () if is_online else block:
                work.encoded, work.error = self._encode(work.messages, work.scored.lines)
            return block

        for item, block in blocks.prepared_ahead(items, prepare):
            if is_online:
                self._score_in_turn(block, editor)
            else:
                self._score_block(block)
            yield item, [work.error or self._edit(work, editor) for work in block]

    def score(
        self,
        items: Iterable[Item],
        trajectory_of: Callable[[Item], Trajectory | None],
        wanted: Callable[[Trajectory], Collection[int]] | None = None,
    ) -> Iterator[tuple[Item, Scores | PrunerError]]:
        """Scores the `wanted` outputs (by default, those that the policy may shorten).

        A trajectory that cannot be encoded yields its error, and the stream goes on.
        """
        choose = wanted or self.policy.candidates

        def encode(item: Item) -> tuple[tuple[Item, PrunerError | None], Encoded]:
            trajectory = trajectory_of(item) or Trajectory(())
            encoded, error = self._encode(trajectory.messages, choose(trajectory))
            return (item, error), encoded

        results = self.reader.pipeline.run(map(encode, items), fields_for(self.head))
        for (item, error), outputs in results:
            yield item, error or line_scores(self.head, outputs)

    def apply(self, trajectory: Trajectory, scores: Scores) -> Pruned:
        """Prunes by scores already made, which costs no prefill."""
        editor = self.editor
        scored = Scored.measure(trajectory, self.policy.candidates(trajectory), editor.tokenizer)
        for index in scored.lines:
            scored.fill(index, scores[index])
        pruned = editor.edit(trajectory, scored)
        self.statistics += pruned.statistics
        return pruned

    def prune_from_states(
        self,
        text: str,
        states: Float[ArrayLike, "T D"],
        starts: Int[ArrayLike, "T"],
        history: Sequence[Any] = (),
        call: Any = None,
    ) -> str:
        """Prunes an output that an engine has prefilled already: see `StatePruner.prune`."""
        pruner = StatePruner(self.head, self.manifest, self.reader.encoder.tokenizer, self.policy)
        return pruner.prune(text, states, starts, history, call)

    @property
    def editor(self) -> Editor:
        if self._editor is None or self._editor.policy is not self.policy:
            self._editor = Editor(self.policy, self.reader.encoder, self.backbone_files)
        return self._editor

    def backbone_files(self) -> ModelFiles:
        return self.manifest.reads.backbone.files(self.backbone)

    @property
    def block_chars(self) -> int:
        return blocks.BLOCK_CHARS * self.reader.pipeline.prefiller.rows_per_batch

    @property
    def digest(self) -> str:
        """Of all that decides its results."""
        digest = hashlib.sha256(repr((self.manifest.reads, self.policy)).encode())
        for weights in jax.tree.leaves(self.head):
            digest.update(np.asarray(weights).tobytes())
        return digest.hexdigest()

    def _prune_documents(
        self, documents: Iterable[Any]
    ) -> Iterator[tuple[Any, Pruned | PrunerError]]:
        def parse(document: Any) -> tuple[Any, Trajectory | None, PrunerError | None]:
            try:
                return document, read_trajectory(document), None
            except PrunerError as error:
                return document, None, error

        rows = map(parse, documents)
        cut = blocks.in_blocks(rows, lambda row: blocks.chars_in(row[1]), self.block_chars)
        for block, results in self.prune_blocks(cut, lambda block: [t for _, t, _ in block if t]):
            pruned = iter(results)
            yield from ((document, error or next(pruned)) for document, _, error in block)

    def _encode(
        self, messages: Sequence[Message], wanted: Collection[int]
    ) -> tuple[Encoded, PrunerError | None]:
        try:
            return self.reader.encoder.encode(messages, wanted), None
        except PrunerError as error:
            return Encoded([], {}), error

    def _score_block(self, block: list["_Work"]) -> None:
        encoded = [work.encoded for work in block]
        results = self.reader.pipeline.run_block(encoded, fields_for(self.head))
        for work, outputs in zip(block, results, strict=True):
            for index, scores in line_scores(self.head, outputs).items():
                work.scored.fill(index, scores)

    def _score_in_turn(self, block: list["_Work"], editor: Editor) -> None:
        """The paper's online rule. Each round scores one more output of every trajectory."""
        used = [editor.used_lines(work.trajectory, work.scored) for work in block]
        for indices in itertools.zip_longest(*(work.scored.lines for work in block)):
            turn = [
                (work, index, free)
                for work, index, free in zip(block, indices, used, strict=True)
                if index is not None and not work.error
            ]
            for work, index, _ in turn:
                work.encoded, work.error = self._encode(work.messages, [index])
            self._score_block([work for work, _, _ in turn])
            for work, index, free in turn:
                unwanted = work.scored.lines[index].values < self.policy.threshold
                unwanted &= np.logical_not(free.get(index, True))
                for output in editor.cut(work.trajectory, work.scored, {index: unwanted}).values():
                    work.messages[index] = replace(work.messages[index], text=output.text)

    def _edit(self, work: "_Work", editor: Editor) -> Pruned | PrunerError:
        try:
            pruned = editor.edit(work.trajectory, work.scored)
        except PrunerError as error:  # The budget's template refuses it.
            return error
        self.statistics += pruned.statistics
        return pruned


@dataclass
class _Work:
    trajectory: Trajectory
    scored: Scored
    messages: list[Message]  # As the backbone is to read them.
    encoded: Encoded = field(default_factory=lambda: Encoded([], {}))
    error: PrunerError | None = None
