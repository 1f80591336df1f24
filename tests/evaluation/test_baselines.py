import numpy as np
import pytest

from jax_pruner.evaluation import baselines
from jax_pruner.evaluation.ranking import Ranking
from tests import helpers
from tests.evaluation.synthetic import sample_of

LINES = [f"alpha beta gamma {'needle' if n == 20 else 'delta'} cache\n" for n in range(40)]


@pytest.fixture(scope="module")
def sample(tiny_backbone):
    turns = [helpers.turn("".join(LINES), "grep needle", f"{n}", kept_lines=[1]) for n in range(4)]
    return sample_of([[message for turn in turns for message in turn]], tiny_backbone)


def kept(sample, scores, threshold):
    return np.flatnonzero(Ranking(sample, scores).under(threshold)[0].kept).tolist()


def test_bm25_keeps_the_block_that_the_call_asks_for(sample):
    assert kept(sample, baselines.bm25(sample), 0) == list(range(16, 24))


def test_bm25_by_hand():
    scores = baselines._bm25(["a a b", "b", "c c"], "A")
    assert scores == pytest.approx([np.log(1 + 2.5 / 1.5) * 2 * 2.2 / (2 + 1.2 * 1.375), 0, 0])


def test_first_and_last_lines(sample):
    assert kept(sample, baselines.head_and_tail(sample), -2) == [0, 1, 2, 37, 38, 39]


def test_masking_keeps_the_newest_outputs(sample):
    method = baselines.masking(sample, 0.7)
    assert (method.keep_last, [o.kept.mean() for o in method.outcomes]) == (1, [0, 0, 0, 1])
    assert method.outcomes[0].tokens == sample.tokenizer.count(["(filtered 40 lines: 1-40)\n"])
