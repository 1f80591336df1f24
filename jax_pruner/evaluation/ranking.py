"""Drops the lowest-scoring lines of a whole sample, with the markers that `prune` writes."""

import bisect
from collections.abc import Sequence

import numpy as np

from jax_pruner.evaluation.sample import Outcome, Sample
from jax_pruner.policy.editor import Editor
from jax_pruner.policy.policy import Policy
from jax_pruner.policy.results import PrunedOutput
from jax_pruner.scoring.scorer import LineScores

_CURVE_POINTS = 30


class Ranking:
    def __init__(self, sample: Sample, scores: Sequence[LineScores]) -> None:
        """Lines with infinite scores always stay. Ties go output by output, from the bottom up."""
        self._sample, self._editor = sample, Editor(Policy(), sample.tokenizer)
        self._scores = np.concatenate(scores)
        sizes = [len(lines) for lines in scores]
        turns = np.repeat(np.random.default_rng(0).permutation(len(sizes)), sizes)
        order = np.lexsort((-np.arange(len(turns)), turns, self._scores))
        self._ranks = np.split(np.argsort(order), np.cumsum(sizes)[:-1])
        self._droppable = int((self._scores < np.inf).sum())
        self._known: dict[tuple[int, int], Outcome] = {}

    def under(self, threshold: float) -> list[Outcome]:
        return self._counted(int((self._scores < threshold).sum()))

    def removing(self, share: float) -> list[Outcome]:
        """Tokens are estimated in the search; a second one corrects for the estimate's error."""
        count = self._search(share)
        error = self._estimate(count)[0] - self._sample.point(self._counted(count))[0]
        return self._counted(self._search(share + error))

    def curve(self) -> list[tuple[float, float]]:
        counts = np.linspace(0, self._droppable, _CURVE_POINTS + 1).round()
        return [self._estimate(int(count)) for count in counts]

    def _search(self, share: float) -> int:
        """The most lines that can go without removing more than this."""
        counts = range(1, self._droppable + 1)
        return bisect.bisect_right(counts, share, key=lambda count: self._estimate(count)[0])

    def _estimate(self, count: int) -> tuple[float, float]:
        def outcome(number: int) -> Outcome:
            key = number, int(np.count_nonzero(self._ranks[number] < count))
            if key not in self._known:
                cut = self._cut(number, count)
                self._known[key] = Outcome(cut.kept, cut.tokens_after)
            return self._known[key]

        return self._sample.point(map(outcome, range(len(self._ranks))))

    def _counted(self, count: int) -> list[Outcome]:
        cuts = (self._cut(number, count) for number in range(len(self._ranks)))
        exact = map(self._editor.recount, cuts)
        return [Outcome(cut.kept, cut.tokens_after) for cut in exact]

    def _cut(self, number: int, count: int) -> PrunedOutput:
        output, unwanted = self._sample.outputs[number], self._ranks[number] < count
        return self._editor.cut(output.text, unwanted, output.tokens)
