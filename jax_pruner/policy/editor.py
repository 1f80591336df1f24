"""Turns scores into pruned text, under a policy."""

import contextlib
import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Bool, Int

from jax_pruner.encoding.encoder import Encoder
from jax_pruner.encoding.tokenizer import Tokenizer
from jax_pruner.encoding.windows import Window
from jax_pruner.errors import PrunerError
from jax_pruner.hub import ModelFiles
from jax_pruner.lines import original, original_lines
from jax_pruner.policy import budget, markers
from jax_pruner.policy.policy import Policy
from jax_pruner.policy.reasons import Reason
from jax_pruner.policy.results import PrunedOutput, PrunedTrajectory, Statistics
from jax_pruner.policy.scores import OutputScores, TrajectoryScores, line_tokens
from jax_pruner.trajectories.model import Trajectory
from jax_pruner.trajectories.rewriting import as_sent

# Tokens can merge differently at a gap's two edges. A saving this thin is counted exactly.
_DOUBTFUL_TOKENS_PER_GAP = 4
_SAME_LENGTH = str.maketrans("012345678", "9" * 9)  # So that few markers need tokenising.


@dataclass(frozen=True)
class Editor:
    policy: Policy
    tokenizer: Tokenizer  # The backbone's, in which all statistics are counted.
    budget_encoder: Encoder | None = None  # Counts whole prompts against the budget.

    @classmethod
    def load(cls, policy: Policy, encoder: Encoder, files: ModelFiles) -> Self:
        """The encoder and the files are the backbone's."""
        if not (policy.tokenizer or policy.chat_template):
            return cls(policy, encoder.tokenizer, encoder)
        if policy.tokenizer:
            files = ModelFiles.open(policy.tokenizer, known_by="tokenizer.json")
        return cls(policy, encoder.tokenizer, Encoder.load(files, Window(), policy.chat_template))

    def wanted(self, trajectory: Trajectory) -> list[int]:
        """The outputs that need scores. A trajectory that only has to fit, and does, has none."""
        policy = self.policy
        if policy.budget is not None and policy.threshold == 0:
            with contextlib.suppress(PrunerError):  # `edit` will meet it again, and name it.
                if self._prompt_tokens(trajectory, {}) <= policy.budget:
                    return []
        return policy.candidates(trajectory)

    def measure(
        self, trajectory: Trajectory, wanted: Collection[int], for_any_policy: bool = False
    ) -> TrajectoryScores:
        with_used = for_any_policy or self.policy.keeps_used
        return TrajectoryScores.measure(trajectory.messages, wanted, self.tokenizer, with_used)

    def editable(self, trajectory: Trajectory, scores: TrajectoryScores) -> dict[int, OutputScores]:
        """The scored outputs that the policy lets it shorten, as that policy sees them."""
        if self.policy.is_pruned(trajectory):
            return {}
        indices = sorted(scores.outputs.keys() - self.policy.exempt(trajectory))
        outputs = {index: scores.outputs[index] for index in indices}
        if not self.policy.hindsight:
            outputs = {i: o._replace(modes=o.modes[1:]) for i, o in outputs.items()}
        if not self.policy.keeps_used:
            outputs = {i: o._replace(used=np.zeros_like(o.used)) for i, o in outputs.items()}
        return outputs

    def edit(
        self, trajectory: Trajectory, scores: TrajectoryScores, exact: bool = True
    ) -> PrunedTrajectory:
        """Tokenising takes most of the time; unless `exact`, tokens after pruning are estimated."""
        editable, prompt_tokens = self.editable(trajectory, scores), None
        if self.policy.budget is None:
            messages = trajectory.messages
            outputs = {i: self.edit_output(messages[i].text, o, exact) for i, o in editable.items()}
        else:
            outputs, prompt_tokens = self._fit(trajectory, editable)
        shortened = {index: output for index, output in outputs.items() if not output.kept.all()}
        every, tokens = trajectory.outputs, scores.message_tokens
        before = sum(tokens[index] for index in every)
        saved = sum(output.tokens_before - output.tokens_after for output in shortened.values())
        statistics = Statistics(
            trajectories=1,
            already_pruned=int(not editable and self.policy.is_pruned(trajectory)),
            over_budget=int((prompt_tokens or 0) > (self.policy.budget or 0)),
            outputs=sum(output.part == 0 for output in every.values()),
            outputs_shortened=len({index - every[index].part for index in shortened}),
            outputs_with_bad_scores=sum(not o.is_finite for o in scores.outputs.values()),
            tool_tokens_before=before,
            tool_tokens_after=before - saved,
            other_tokens=sum(tokens) - before,
        )
        return PrunedTrajectory(trajectory, scores, self.policy, outputs, prompt_tokens, statistics)

    def edit_output(self, text: str, output: OutputScores, exact: bool = True) -> PrunedOutput:
        """Prunes one output by the threshold."""
        pruned = self.cut(text, output.values < self.policy.threshold, output.tokens)
        pruned = _explained(pruned, output, self.policy.threshold)
        return self.recount(pruned) if exact else pruned

    def at_threshold(self, threshold: float) -> Self:
        return replace(self, policy=replace(self.policy, threshold=threshold))

    def cut(
        self, text: str, unwanted: Bool[np.ndarray, "N"], tokens: Int[np.ndarray, "N"]
    ) -> PrunedOutput:
        """Replaces each run of unwanted lines by a marker, wherever that is shorter.

        `tokens_after` is summed from lines and markers, which is close; `recount` makes it exact.
        """
        padded = np.zeros(len(unwanted) + 2, bool)
        padded[1:-1] = unwanted
        edges = (padded[1:] != padded[:-1]).nonzero()[0].tolist()
        lines, sums = original_lines(text) if edges else [], [0, *tokens.cumsum().tolist()]
        reasons = np.where(unwanted, Reason.SMALL_GAP, Reason.SCORE).astype(np.uint8)
        parts, gaps, done, saved = [], [], 0, 0
        for start, stop in zip(edges[::2], edges[1::2], strict=True):
            if stop - start == 1 and start > 0 and stop < len(lines):
                continue
            marker = markers.write(self.policy.marker, start, stop, lines)
            cost = len(self.tokenizer.encode(marker.translate(_SAME_LENGTH)).ids)
            if cost < sums[stop] - sums[start] and len(marker) <= sum(map(len, lines[start:stop])):
                parts += [*lines[done:start], marker]
                gaps.append(slice(start, stop))
                done, saved = stop, saved + sums[stop] - sums[start] - cost
        pruned = "".join(parts + lines[done:])
        is_doubtful = saved <= _DOUBTFUL_TOKENS_PER_GAP * len(gaps)
        is_worth_it = bool(gaps) and saved >= self.policy.min_saving
        if is_worth_it and not (is_doubtful and self.tokenizer.count([pruned]) >= sums[-1]):
            for gap in gaps:
                reasons[gap] = 0
            return PrunedOutput(pruned, reasons > 0, sums[-1], sums[-1] - saved, reasons)
        for gap in gaps:
            reasons[gap] = Reason.SMALL_SAVING
        return PrunedOutput(original(text), reasons > 0, sums[-1], sums[-1], reasons)

    def recount(self, output: PrunedOutput) -> PrunedOutput:
        if output.kept.all():
            return output
        return output._replace(tokens_after=self.tokenizer.count([output.text]))

    def _fit(
        self, trajectory: Trajectory, outputs: Mapping[int, OutputScores]
    ) -> tuple[dict[int, PrunedOutput], int]:
        """The search counts with the budget's tokenizer, and its result with the backbone's."""
        assert self.budget_encoder is not None
        # Small cuts are made too, or more valuable lines elsewhere would go in their place.
        counter = Editor(replace(self.policy, min_saving=0), self.budget_encoder.tokenizer)
        texts = {index: trajectory.messages[index].text for index in outputs}
        tokens = {
            i: line_tokens(texts[i], counter.tokenizer) if self.policy.tokenizer else output.tokens
            for i, output in outputs.items()
        }
        values = {index: output.values for index, output in outputs.items()}
        fitted, total = budget.fit(
            values,
            self.policy,
            lambda index, unwanted: counter.cut(texts[index], unwanted, tokens[index]),
            functools.partial(self._prompt_tokens, trajectory),
        )
        dropped = [values[index][~output.kept] for index, output in fitted.items()]
        least_kept = np.concatenate([*dropped, [self.policy.threshold]]).max()
        return {
            index: _explained(self.recount(output), outputs[index], least_kept)._replace(
                tokens_before=int(outputs[index].tokens.sum())
            )
            for index, output in fitted.items()
        }, total

    def _prompt_tokens(self, trajectory: Trajectory, texts: Mapping[int, str]) -> int:
        """The conversation's tokens under the chat template, with new text for some outputs."""
        assert self.budget_encoder is not None
        messages = as_sent(trajectory.messages, texts)
        return self.budget_encoder.template.count(messages, trajectory.tools) if messages else 0


def _explained(pruned: PrunedOutput, output: OutputScores, threshold: float) -> PrunedOutput:
    """`cut` puts every wanted line down to its score. This finds what really kept each."""
    causes = [
        (np.full(len(pruned.kept), not output.is_finite), Reason.UNSCORED),
        (output.guarded > 0, output.guarded),
        (output.used > 0, output.used),
        ((pruned.reasons == Reason.SCORE) & (output.scores < threshold), Reason.STRUCTURE),
    ]
    holds, reasons = zip(*causes, strict=True)
    return pruned._replace(reasons=np.select(holds, reasons, pruned.reasons).astype(np.uint8))
