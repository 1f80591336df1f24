"""A method's figures, each with a bootstrap interval over trajectories."""

import collections
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jax_pruner.evaluation.prompts import prompt_totals
from jax_pruner.evaluation.sample import Method, Sample
from jax_pruner.heads import metrics

_RESAMPLES = 2000
_SCORE_BINS = 512  # Resamples see scores by quantile; the figures themselves are exact.
_PROMPT_TOTALS = (
    *("prompt_tokens_before", "cached_cost_before"),
    *("prompt_tokens_after", "cached_cost_after", "arrival_cost_after"),
)

# A figure on the sample itself, and then on each resample. NaN where it is undefined.
Draws = Float[np.ndarray, "1+R"]


class Figure(NamedTuple):
    value: float | None
    interval: tuple[float, float] | None  # 95%


class Judge:
    """All methods meet the same resamples, so that their differences have intervals too."""

    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        # Runs of one task, such as the rows of the paper's corpus, are drawn together.
        tasks = [t.task_id or run for run, t in enumerate(sample.trajectories)]
        numbers = {task: number for number, task in enumerate(dict.fromkeys(tasks))}
        self._groups, count = np.array([numbers[task] for task in tasks]), len(numbers)
        rng, self._weights = np.random.default_rng(0), np.ones((1 + _RESAMPLES, count), np.float32)
        for weights in self._weights[1:]:
            weights[:] = np.bincount(rng.integers(count, size=count), minlength=count)

    def figure(self, draws: Draws) -> Figure:
        defined = draws[1:][np.isfinite(draws[1:])]
        if np.isnan(draws[0]) or self._weights.shape[1] == 1 or not len(defined):
            return Figure(None if np.isnan(draws[0]) else float(draws[0]), None)
        low, high = np.percentile(defined, [2.5, 97.5]).tolist()
        return Figure(float(draws[0]), (low, high))

    def draws(self, method: Method) -> dict[str, Draws]:
        n = self._resampled_sums(method)
        return self._of_scores(method) | {
            "precision": _ratio(n["hits"], n["kept"], 1),
            "recall": _ratio(n["hits"], n["labelled"], 1),
            "f1": _ratio(2 * n["hits"], n["kept"] + n["labelled"], 1),
            "output_f1": _ratio(n["output_f1"], n["outputs"]),
            "error_recall": _ratio(n["errors_kept"], n["errors"]),
            "used_recall": _ratio(n["used_kept"], n["used"]),
            "outputs_harmed": _ratio(n["harmed"], n["outputs"]),
            "edits_harmed": _ratio(n["edits_harmed"], n["edits"]),
            "tokens_removed": 1 - _ratio(n["after"], n["before"]),
            "prompt_tokens_saved": 1 - _ratio(n["prompt_tokens_after"], n["prompt_tokens_before"]),
            "cached_cost_saved": 1 - _ratio(n["cached_cost_after"], n["cached_cost_before"]),
            "arrival_cost_saved": 1 - _ratio(n["arrival_cost_after"], n["cached_cost_before"]),
        }

    def totals(self, method: Method) -> dict[str, int]:
        before, after = self._sample.tokens, sum(outcome.tokens for outcome in method.outcomes)
        prompts = {name: round(runs.sum()) for name, runs in self._prompts(method).items()}
        return {"tokens_before": before, "tokens_after": after} | prompts

    def _resampled_sums(self, method: Method) -> dict[str, Draws]:
        sums: dict[str, np.ndarray] = collections.defaultdict(
            lambda: np.zeros(self._weights.shape[1])
        )
        for output, (kept, tokens) in zip(self._sample.outputs, method.outcomes, strict=True):
            counts = {
                "outputs": 1,
                "output_f1": metrics.agreement(kept, output.labels)["f1"],
                "kept": kept.sum(),
                "labelled": output.labels.sum(),
                "hits": output.labels[kept].sum(),
                "errors": output.errors.sum(),
                "errors_kept": output.errors[kept].sum(),
                "used": output.used.sum(),
                "used_kept": output.used[kept].sum(),
                "harmed": (output.labels & ~kept).any(),
                "edits": len(output.edits),
                "edits_harmed": sum(not kept[lines].all() for lines in output.edits),
                "before": output.tokens.sum(),
                "after": tokens,
            }
            for name, count in counts.items():
                sums[name][self._groups[output.run]] += count
        for name, by_run in self._prompts(method).items():
            np.add.at(sums[name], self._groups, by_run)
        totals = np.einsum("rg,ng->nr", self._weights, np.stack(list(sums.values())))
        return dict(zip(sums, totals, strict=True))

    def _prompts(self, method: Method) -> dict[str, Float[np.ndarray, "runs"]]:
        sample = self._sample
        saved: list[dict[int, int]] = [{} for _ in sample.trajectories]
        for output, outcome in zip(sample.outputs, method.outcomes, strict=True):
            saved[output.run][output.message] = int(output.tokens.sum()) - outcome.tokens
        rows = []
        for run, tokens, fewer in zip(
            sample.trajectories, sample.message_tokens, saved, strict=True
        ):
            totals = functools.partial(prompt_totals, run, tokens, keep_last=method.keep_last)
            rows.append([*totals({}), *totals(fewer), totals(fewer, on_arrival=True)[1]])
        return dict(zip(_PROMPT_TOTALS, np.array(rows).T, strict=True))

    def _of_scores(self, method: Method) -> dict[str, Draws]:
        pairs = zip(self._sample.outputs, method.scores or (), strict=False)
        scored = [(output, lines) for output, lines in pairs if lines is not None]
        if not scored:
            return dict.fromkeys(("auc", "best_f1"), np.full(1 + _RESAMPLES, np.nan))
        scores = np.concatenate([np.nan_to_num(lines, nan=1.0) for _, lines in scored])
        labels = np.concatenate([output.labels for output, _ in scored])
        groups = np.concatenate([np.full(len(lines), self._groups[o.run]) for o, lines in scored])
        edges = np.quantile(scores, np.linspace(0, 1, _SCORE_BINS), method="lower")
        counts = np.zeros((2, self._weights.shape[1], _SCORE_BINS), np.float32)
        np.add.at(counts, (labels.astype(int), groups, np.searchsorted(edges, scores)), 1)
        others, wanted = (self._weights @ counts).astype(float)[..., ::-1]  # Best scores first.
        hits, misses = wanted.cumsum(axis=1), others.cumsum(axis=1)
        auc = _ratio((others * (hits - wanted / 2)).sum(axis=1), hits[:, -1] * misses[:, -1])
        best_f1 = _ratio(2 * hits, hits + misses + hits[:, -1:], 0).max(axis=1)
        auc[0], best_f1[0] = metrics.auc(scores, labels), metrics.best_f1(scores, labels)
        return {"auc": auc, "best_f1": best_f1}


def _ratio(top: np.ndarray, bottom: np.ndarray, of_nothing: float = np.nan) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(top.shape, float(of_nothing)), where=bottom > 0)
