import numpy as np
import pytest
import sklearn.metrics

from jax_pruner.evaluation.comparison import Comparison
from jax_pruner.evaluation.quality import Judge
from jax_pruner.evaluation.sample import Method, Outcome
from jax_pruner.policy.policy import Policy
from tests import helpers
from tests.evaluation.synthetic import noisy_scores, sample_of


@pytest.fixture(scope="module")
def sample(tiny_backbone):
    return sample_of([helpers.labelled_trajectory(n, outputs=6) for n in range(12)], tiny_backbone)


def method_of(sample, scores):
    kept = [lines >= 0.5 for lines in scores]
    tokens = [int(o.tokens[k].sum()) for o, k in zip(sample.outputs, kept, strict=True)]
    return Method("m", list(map(Outcome, kept, tokens)), scores)


def by_sklearn(outputs, scores):
    labels, pooled = np.concatenate([o.labels for o in outputs]), np.concatenate(scores)
    precision, recall, _ = sklearn.metrics.precision_recall_curve(labels, pooled)
    return {
        "auc": sklearn.metrics.roc_auc_score(labels, pooled),
        "best_f1": np.max(2 * precision * recall / (precision + recall)),
        "f1": sklearn.metrics.f1_score(labels, pooled >= 0.5),
        "recall": sklearn.metrics.recall_score(labels, pooled >= 0.5),
        "precision": sklearn.metrics.precision_score(labels, pooled >= 0.5),
    }


def test_figures_and_resamples_agree_with_scikit_learn(sample):
    judge, scores = Judge(sample), noisy_scores(sample)
    draws = judge.draws(method_of(sample, scores))
    for number, tolerance in ((0, 1e-12), (1, 2e-3), (77, 2e-3)):
        times = judge._weights[number].astype(int)
        drawn = [n for n, output in enumerate(sample.outputs) for _ in range(times[output.run])]
        assert times.sum() == 12
        assert (times == 1).all() == (number == 0)
        expected = by_sklearn([sample.outputs[n] for n in drawn], [scores[n] for n in drawn])
        found = {name: draws[name][number] for name in expected}
        assert found == pytest.approx(expected, abs=tolerance)


def test_intervals_are_by_trajectory(sample):
    """Half of the runs are perfect and half keep nothing: twelve coin tosses, not thousands."""
    judge = Judge(sample)
    scores = [output.labels * float(output.run % 2) for output in sample.outputs]
    low, high = judge.figure(judge.draws(method_of(sample, scores))["recall"]).interval
    assert 0.15 < low < 0.3
    assert 0.7 < high < 0.85


def test_one_task_has_no_interval(tiny_backbone):
    rows = [helpers.labelled_trajectory(n) | {"instance_id": "same"} for n in range(3)]
    sample = sample_of(rows, tiny_backbone)
    found = Comparison(sample, noisy_scores(sample), Policy(), False).figures()
    assert set(found["intervals"].values()) == {None}
    assert found["error_recall"] is None


def test_each_kind_of_line_has_its_recall(tiny_backbone):
    log = "ok\nKeyError: 'a'\nvalue = compute(1)\nValueError: b\n"
    edit = "sed -i 's/value = compute(1)/pass/' a.py"
    turns = [*helpers.turn(log, kept_lines=[1, 2]), *helpers.turn("x\n", edit, "b", kept_lines=[1])]
    sample = sample_of([turns], tiny_backbone)
    draws = Judge(sample).draws(method_of(sample, [np.array([0, 1, 0, 0]), np.array([1])]))
    found = [draws[name][0] for name in ("error_recall", "used_recall", "f1", "output_f1")]
    assert found == pytest.approx([1 / 2, 0, 4 / 5, (2 / 3 + 1) / 2])


@pytest.mark.parametrize("threshold", [0.45, 0.7])
def test_baselines_remove_as_many_tokens_as_the_head(sample, threshold):
    comparison = Comparison(sample, noisy_scores(sample, 0.15), Policy(threshold), curves=True)
    comparison.add_baselines()
    head, _, *baselines = comparison.figures()["methods"]
    assert len(baselines) == 4
    for row in baselines:
        step = 1 / 12 if row["name"].startswith("Masking") else 0.005
        assert row["tokens_removed"] == pytest.approx(head["tokens_removed"], abs=step)
        assert row["intervals"]["recall_behind_head"][0] > 0
        assert row["curve"][0] == (0, 1)


def test_outputs_without_finite_scores_stay_whole(sample):
    scores = [np.where(np.arange(len(s)) == 3, np.nan, 0) for s in noisy_scores(sample)]
    assert Comparison(sample, scores, Policy(), False).figures()["tokens_removed"] == 0
