"""`Pruner`: scores tool outputs' lines, and applies a policy to them."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np
from jaxtyping import Float

from jax_pruner import hosts
from jax_pruner.backbones import Precision
from jax_pruner.encoding.encoder import Encoded
from jax_pruner.errors import PrunerError
from jax_pruner.head.manifest import DEFAULT_HEAD, Manifest
from jax_pruner.head.saving import open_head
from jax_pruner.head.scores import logits_by_line, probabilities
from jax_pruner.head.spec import StateSpec
from jax_pruner.pruning.policy import Policy, PrunedOutput, is_pruned, whole
from jax_pruner.pruning.reader import Reader
from jax_pruner.pruning.statistics import Statistics
from jax_pruner.trajectories import Trajectory, read_trajectory
from jax_pruner.trajectories.model import JsonPath
from jax_pruner.trajectories.rewriting import rewrite_document

Item = TypeVar("Item")
# Each scored output's line scores, from 0 to 1, by its index among the messages.
Scores = dict[int, Float[np.ndarray, "N"]]


@dataclass(frozen=True)
class Pruned:
    outputs: dict[int, PrunedOutput]  # Every tool output, by its index among the messages.
    changes: dict[JsonPath, str]  # The new text of those that were shortened.
    statistics: Statistics


@dataclass
class Pruner:
    reader: Reader
    manifest: Manifest
    policy: Policy = field(default_factory=Policy)
    statistics: Statistics = field(default_factory=Statistics)  # Of all that it has pruned.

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
        spec = manifest.reads
        if precision is not None:
            spec = StateSpec.parse(dict(spec) | {"precision": precision}, "")
        return cls(Reader.open(spec, module, backbone), manifest, policy or Policy())

    def prune(self, messages: Any) -> Any:
        """A pruned copy of a list of chat messages, or of an object that holds one."""
        (pruned,) = self.prune_many([messages])
        return pruned

    def prune_many(self, trajectories: Iterable[Any]) -> Iterator[Any]:
        """As `prune`, lazily and in order, with several trajectories to a batch."""
        parsed = ((document, read_trajectory(document)) for document in trajectories)
        for (document, trajectory), scores in self.score(parsed, lambda pair: pair[1]):
            if isinstance(scores, PrunerError):
                raise scores
            yield rewrite_document(document, self.apply(trajectory, scores).changes)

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
            if (trajectory := trajectory_of(item)) is None:
                return (item, None), Encoded([], {})
            try:
                encoded = self.reader.encoder.encode(trajectory.messages, choose(trajectory))
            except PrunerError as error:
                return (item, error), Encoded([], {})
            return (item, None), encoded

        results = self.reader.pipeline.run(map(encode, items), ["token_logits", "voted_logits"])
        for (item, error), outputs in results:
            scores = {
                index: probabilities(
                    logits_by_line(tokens.line_count, tokens.lines, *tokens.values)
                )
                for index, tokens in outputs.items()
            }
            yield item, error or scores

    def apply(self, trajectory: Trajectory, scores: Scores) -> Pruned:
        """Prunes by scores already made, which costs no prefill."""
        tokenizer, candidates = self.reader.encoder.tokenizer, self.policy.candidates(trajectory)
        outputs = {
            i: self.policy.apply(trajectory.messages[i].text, scores[i], tokenizer)
            for i in candidates
        }
        other_text, changes = [], {}
        for index, message in enumerate(trajectory.messages):
            if message.path is None:
                other_text += [message.text, *map(str, message.calls)]
            elif index not in outputs:
                outputs[index] = whole(message.text, tokenizer.count([message.text]))
            elif not outputs[index].kept.all():
                changes[message.path] = outputs[index].text
        statistics = Statistics(
            trajectories=1,
            already_pruned=int(is_pruned(trajectory)),
            outputs=len(outputs),
            outputs_shortened=len(changes),
            outputs_with_bad_scores=sum(bool(np.isnan(scores[i]).any()) for i in candidates),
            tool_tokens_before=sum(output.tokens_before for output in outputs.values()),
            tool_tokens_after=sum(output.tokens_after for output in outputs.values()),
            other_tokens=tokenizer.count(other_text),
        )
        self.statistics += statistics
        return Pruned(dict(sorted(outputs.items())), changes, statistics)
