import jax
import numpy as np
from sklearn import metrics as reference

from jax_pruner.encoding.template import Prompt
from jax_pruner.heads import metrics
from jax_pruner.heads.features import line_features, probabilities, voted_logits
from jax_pruner.heads.manifest import Architecture
from jax_pruner.heads.saving import new_head
from jax_pruner.heads.token_head import vote


def test_the_vote_is_a_strict_majority_at_every_threshold():
    rng = np.random.default_rng(0)
    line_ids = np.cumsum(rng.random((8, 200)) < 0.3, axis=1)
    line_ids[0] = 5  # One line fills the row.
    logits = rng.integers(-3, 4, line_ids.shape).astype(np.float32)  # Many ties.
    for row, voted, ids in zip(
        logits, np.asarray(jax.jit(vote)(logits, line_ids)), line_ids, strict=True
    ):
        for line in np.unique(ids):
            for threshold in range(-3, 5):
                majority = (row[ids == line] >= threshold).mean() > 0.5
                assert ((voted[ids == line] >= threshold) == majority).all()


def test_a_line_without_tokens_takes_the_covering_tokens_logit():
    lines, logits, voted = (
        np.array([0, 0, 0, 3]),
        np.array([1.0, 2, 9, 4]),
        np.array([2.0, 2, 2, 4]),
    )
    features = line_features(5, lines, np.stack([voted, logits], axis=1), np.empty((5, 0)))
    assert voted_logits(features).tolist() == [2, 9, 9, 4, 4]


def test_one_bad_logit_spoils_the_whole_output():
    head, states = new_head(Architecture(kind="token"), 8), np.ones((6, 8), np.float32)
    states[1] = np.nan  # The others in its line would outvote it.
    lines = np.array([0, 0, 0, 0, 1, 1])
    values = head.read_window(states, Prompt(lines, 0 * lines, lines, 0 * lines + 2))
    (logits,) = head.decide([line_features(2, np.arange(2), values, np.empty((2, 0)))])
    assert np.isnan(probabilities(logits)).all()


def test_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    labels = rng.random(500) < 0.2
    scores = np.round(rng.normal(labels), 1)
    np.testing.assert_allclose(metrics.auc(scores, labels), reference.roc_auc_score(labels, scores))
    expected = reference.precision_recall_fscore_support(labels, scores > 0.5, average="binary")
    np.testing.assert_allclose(list(metrics.agreement(scores > 0.5, labels).values()), expected[:3])
    best = max(reference.f1_score(labels, scores >= cut) for cut in np.unique(scores))
    np.testing.assert_allclose(metrics.best_f1(scores, labels), best)


def test_the_calibrated_threshold_is_the_highest_that_reaches_the_recall():
    rng = np.random.default_rng(1)
    labels = rng.random(500) < 0.2
    scores = rng.normal(labels)
    for recall in (0.01, 0.5, 0.85, 1.0):
        threshold = metrics.threshold_for_recall(scores, labels, recall)
        assert (scores[labels] >= threshold).mean() >= recall > (scores[labels] > threshold).mean()
