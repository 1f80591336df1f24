"""Sets a head beside its alternatives, each removing as many tokens as the head does."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jax_pruner.errors import PrunerError
from jax_pruner.evaluation import baselines
from jax_pruner.evaluation.quality import Judge
from jax_pruner.evaluation.ranking import Ranking
from jax_pruner.evaluation.sample import Method, Outcome, Sample
from jax_pruner.policy.policy import Policy
from jax_pruner.scoring.scorer import LineScores

Figures = dict[str, Any]


class Comparison:
    def __init__(
        self,
        sample: Sample,
        scores: Sequence[LineScores | None],
        policy: Policy,
        curves: bool,
        past_scores: Sequence[LineScores | None] | None = None,
    ) -> None:
        """The head is judged in both modes as users get it: guards applied, markers counted."""
        self._sample, self._policy, self._curves, self._scores = sample, policy, curves, scores
        self._eligible = [set(policy.eligible(trajectory)) for trajectory in sample.trajectories]
        self.methods = [self._head("Head", scores, keeps_used=True)]
        if past_scores is not None:
            self.methods.append(self._head("Head, past only", past_scores, keeps_used=False))
        self._share, _ = sample.point(self.methods[0].outcomes)

    def _head(self, name: str, scores: Sequence[LineScores | None], keeps_used: bool) -> Method:
        values = []
        for output, lines in zip(self._sample.outputs, scores, strict=True):
            if output.message not in self._eligible[output.run]:
                values.append(np.full(len(output.labels), np.inf))
            elif lines is None:
                raise PrunerError("the saved scores lack a labelled output: save them again")
            else:
                used = output.measured.used * keeps_used
                values.append(output.measured._replace(modes=lines[None], used=used).values)
        ranking = Ranking(self._sample, values)
        curve = ranking.curve() if self._curves else ()
        return Method(name, ranking.under(self._policy.threshold), scores, curve=curve)

    def add_baselines(self) -> None:
        self.add_scores("Head without guards", self._scores)
        self.add_scores("Random", baselines.random(self._sample))
        self.add_scores("First and last lines", baselines.head_and_tail(self._sample))
        self.methods.append(baselines.masking(self._sample, self._share))
        self.add_scores("BM25", baselines.bm25(self._sample))

    def add_scores(self, name: str, scores: Sequence[LineScores | None]) -> None:
        values = [
            np.full(len(output.labels), np.inf) if s is None else np.where(np.isnan(s), np.inf, s)
            for output, s in zip(self._sample.outputs, scores, strict=True)
        ]
        ranking = Ranking(self._sample, values)
        curve = ranking.curve() if self._curves else ()
        self.methods.append(Method(name, ranking.removing(self._share), scores, curve=curve))

    def add_pruned(self, name: str, runs: Sequence[Sequence[Outcome]]) -> None:
        """Of one pruner's files at several rates, the table has the nearest to the head's."""
        nearest = min(runs, key=lambda run: abs(self._sample.point(run)[0] - self._share))
        self.methods.append(Method(name, nearest, curve=sorted(map(self._sample.point, runs))))

    def figures(self) -> Figures:
        """The head's figures, and under `methods` those of every row."""
        judge, rows = Judge(self._sample), []
        draws = [judge.draws(method) for method in self.methods]
        for method, own in zip(self.methods, draws, strict=True):
            own["recall_behind_head"] = draws[0]["recall"] - own["recall"]
            found = {name: judge.figure(drawn) for name, drawn in own.items()}
            row: Figures = {"name": method.name} | judge.totals(method)
            row |= {name: figure.value for name, figure in found.items()}
            row["intervals"] = {name: figure.interval for name, figure in found.items()}
            rows.append(row | ({"curve": method.curve} if self._curves else {}))
        outputs = self._sample.outputs
        sizes = {
            "trajectories": len(self._sample.trajectories),
            "outputs": len(outputs),
            "outputs_scored": sum(lines is not None for lines in self._scores),
            "lines": sum(len(output.labels) for output in outputs),
            "labelled_lines": sum(int(output.labels.sum()) for output in outputs),
            "error_lines": sum(int(output.errors.sum()) for output in outputs),
            "used_lines": sum(int(output.used.sum()) for output in outputs),
            "edits": sum(len(output.edits) for output in outputs),
            "threshold": self._policy.threshold,
        }
        head = {key: value for key, value in rows[0].items() if key not in ("name", "curve")}
        return sizes | head | {"methods": rows}
