"""Applies a policy to whole trajectories that have been scored. No JAX."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jax_pruner.encoding.encoder import Encoder
from jax_pruner.encoding.windows import Window
from jax_pruner.errors import PrunerError
from jax_pruner.hub import ModelFiles
from jax_pruner.pruning import budget, usage
from jax_pruner.pruning.policy import Policy, PrunedOutput, line_tokens, recount, whole
from jax_pruner.pruning.scored import Scored
from jax_pruner.pruning.statistics import Statistics
from jax_pruner.trajectories.model import JsonPath, Trajectory


@dataclass(frozen=True)
class Pruned:
    trajectory: Trajectory
    scored: Scored
    shortened: dict[int, PrunedOutput]  # By index among the messages.
    prompt_tokens: int | None  # As a budget counts them; None without one.
    statistics: Statistics

    @property
    def outputs(self) -> dict[int, PrunedOutput]:
        """Every tool output, shortened or not."""
        return {
            index: self.shortened.get(index) or whole(output.text, self.scored.tokens[index])
            for index, output in self.trajectory.outputs.items()
        }

    @property
    def changes(self) -> dict[JsonPath, str]:
        return self.trajectory.changes({i: output.text for i, output in self.shortened.items()})

    def problems(self, policy: Policy) -> Iterator[str]:
        """What its user should hear, each as the rest of a sentence about the trajectory."""
        if self.statistics.over_budget:
            yield f"still has {self.prompt_tokens:,} tokens, over the budget of {policy.budget:,}"
        if self.statistics.outputs_with_bad_scores:
            yield "has outputs that were left whole, because their scores were not finite"

    def to_json(self) -> dict[str, Any]:
        """Numbers only: none of the trajectory's text."""
        shortened = [
            (index, np.flatnonzero(~output.kept).tolist(), output.tokens_after)
            for index, output in self.shortened.items()
        ]
        return self.scored.to_json() | {"shortened": shortened, "prompt_tokens": self.prompt_tokens}


class Editor:
    def __init__(
        self, policy: Policy, encoder: Encoder, files_of: Callable[[], ModelFiles]
    ) -> None:
        """The encoder and the files are the backbone's."""
        self.policy, self.tokenizer, self._budget_encoder = policy, encoder.tokenizer, encoder
        if policy.tokenizer:
            files = ModelFiles.open(policy.tokenizer, known_by="tokenizer.json")
            self._budget_encoder = Encoder.load(files, Window(), policy.chat_template)
        elif policy.chat_template:
            self._budget_encoder = Encoder.load(files_of(), Window(), policy.chat_template)

    def wanted(self, trajectory: Trajectory) -> list[int]:
        """The outputs that need scores. A trajectory that only has to fit, and does, has none."""
        policy = self.policy
        if policy.budget is not None and policy.threshold == 0:
            with contextlib.suppress(PrunerError):  # `edit` will meet it again, and name it.
                if budget.prompt_tokens(trajectory, {}, self._budget_encoder) <= policy.budget:
                    return []
        return policy.candidates(trajectory)

    def edit(self, trajectory: Trajectory, scored: Scored, exact: bool = True) -> Pruned:
        """Tokenising takes most of the time; unless `exact`, tokens after pruning are estimated."""
        values, prompt_tokens = self.values(trajectory, scored), None
        if self.policy.budget is None:
            unwanted = {i: lines < self.policy.threshold for i, lines in values.items()}
            outputs = self.cut(trajectory, scored, unwanted)
        else:
            counter = self._budget_encoder
            tokens = {
                i: line_tokens(trajectory.messages[i].text, counter.tokenizer)
                if self.policy.tokenizer
                else scored.lines[i].tokens
                for i in values
            }
            fitted, prompt_tokens = budget.fit(trajectory, values, tokens, self.policy, counter)
            # Their counts are the budget's tokenizer's, and statistics are in the backbone's.
            outputs = {i: o._replace(tokens_before=scored.tokens[i]) for i, o in fitted.items()}
            outputs, exact = {i: o for i, o in outputs.items() if not o.kept.all()}, True
        if exact:
            outputs = {index: recount(output, self.tokenizer) for index, output in outputs.items()}
        return self._tally(trajectory, scored, outputs, prompt_tokens)

    def values(self, trajectory: Trajectory, scored: Scored) -> dict[int, Float[np.ndarray, "N"]]:
        """The line scores of the outputs that may be shortened: infinite for lines that stay."""
        used = self.used_lines(trajectory, scored)
        return {i: np.where(used[i], np.inf, scored.lines[i].values) for i in used}

    def used_lines(
        self, trajectory: Trajectory, scored: Scored
    ) -> Mapping[int, Bool[np.ndarray, "N"] | bool]:
        """For each output that may be shortened, which lines `keep_used` protects."""
        exempt = self.policy.exempt(trajectory)
        free = [] if self.policy.is_pruned(trajectory) else sorted(scored.lines.keys() - exempt)
        if self.policy.keep_used:
            return dict(sorted(usage.used_lines(trajectory.messages, set(free)).items()))
        return dict.fromkeys(free, False)

    def cut(
        self, trajectory: Trajectory, scored: Scored, unwanted: Mapping[int, Bool[np.ndarray, "N"]]
    ) -> dict[int, PrunedOutput]:
        """The outputs that get shorter without these lines."""
        outputs = {
            i: self.policy.cut(
                trajectory.messages[i].text, lines, scored.lines[i].tokens, self.tokenizer
            )
            for i, lines in unwanted.items()
        }
        return {i: o for i, o in outputs.items() if o.tokens_after < o.tokens_before}

    def replay(self, trajectory: Trajectory, saved: dict[str, Any]) -> Pruned:
        """The result that `Pruned.to_json` described, with nothing decided or counted again."""
        scored, shortened = Scored.from_json(saved), {}
        for index, dropped, tokens_after in saved["shortened"]:
            unwanted = np.isin(np.arange(len(scored.lines[index].tokens)), dropped)
            dear = np.full(len(unwanted), 2**31)  # So that every gap is worth its marker.
            text = self.policy.cut(
                trajectory.messages[index].text, unwanted, dear, self.tokenizer
            ).text
            shortened[index] = PrunedOutput(text, ~unwanted, scored.tokens[index], tokens_after)
        return self._tally(trajectory, scored, shortened, saved["prompt_tokens"])

    def _tally(
        self,
        trajectory: Trajectory,
        scored: Scored,
        shortened: dict[int, PrunedOutput],
        prompt_tokens: int | None,
    ) -> Pruned:
        outputs = trajectory.outputs
        before = sum(scored.tokens[index] for index in outputs)
        saved = sum(output.tokens_before - output.tokens_after for output in shortened.values())
        statistics = Statistics(
            trajectories=1,
            already_pruned=int(not shortened and self.policy.is_pruned(trajectory)),
            over_budget=int((prompt_tokens or 0) > (self.policy.budget or 0)),
            outputs=sum(output.part == 0 for output in outputs.values()),
            outputs_shortened=len({index - outputs[index].part for index in shortened}),
            outputs_with_bad_scores=sum(
                not np.isfinite(s).all() for s, _, _ in scored.lines.values()
            ),
            tool_tokens_before=before,
            tool_tokens_after=before - saved,
            other_tokens=sum(scored.tokens) - before,
        )
        return Pruned(trajectory, scored, shortened, prompt_tokens, statistics)
