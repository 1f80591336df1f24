import jax
import numpy as np
import pytest
from flax import nnx

from jax_pruner import Pruner, PrunerError
from jax_pruner.heads.features import pool_lines, probabilities
from jax_pruner.heads.line_head import HINTS, LineHead
from jax_pruner.heads.manifest import Architecture
from jax_pruner.lines import split_lines
from jax_pruner.training.features import FeatureStore
from jax_pruner.trajectories import read_trajectory
from tests import helpers

call = jax.jit(lambda head, *inputs: head(*inputs).mean(axis=0))


def test_an_output_is_scored_alone_whatever_it_is_packed_with():
    head, rng = LineHead(8, Architecture(kind="line"), nnx.Rngs(0)), np.random.default_rng(0)
    ids = np.repeat([0, 1, 2, 3, -1], [1, 20, 3, 30, 10])
    pooled, hints = rng.normal(size=(64, 2, 8)), rng.normal(size=(64, HINTS))
    pooled[ids == 2] = np.nan
    packed = np.asarray(call(head, pooled, hints, ids))
    assert np.isnan(packed[ids == 2]).all()
    for own in (ids == 1, ids == 3):
        alone = call(head, pooled[own], hints[own], np.zeros(own.sum(), int))
        np.testing.assert_allclose(packed[own], alone, atol=1e-5, equal_nan=False)

    pooled[20] += 1  # The last line of the second output.
    changed = np.abs(call(head, pooled, hints, ids) - packed) > 1e-6
    assert changed.tolist() == (ids == 1).tolist()


def test_a_line_without_tokens_repeats_the_line_before():
    pooled = pool_lines(4, np.array([0, 0, 2, 2, 2]), np.array([[1.0], [3], [0], [0], [6]]))
    assert pooled[..., 0].tolist() == [[2, 3], [2, 3], [2, 6], [2, 6]]


def test_pruning_scores_an_output_of_several_windows_as_training_does(
    tiny_line_head, tiny_backbone, tmp_path
):
    row = helpers.labelled_trajectory(99, outputs=2, lines=(400, 400))
    row["messages"][-1]["content"] += "\n\n\nblank lines\n"
    path = helpers.write_jsonl(tmp_path / "long.jsonl", [row])
    options = ["--backbone", tiny_backbone, "--layer", 2, "--precision", "float32"]
    assert helpers.run("extract", path, "-o", tmp_path / "store", *options).returncode == 0
    store = FeatureStore(tmp_path / "store")
    (pooled, _, labels, _), (stored,) = store[1], store.trajectories()
    assert store.entries[1].tokens > 2048
    ((_, hints),) = LineHead.hints.of(stored.messages, [4])

    pruner = Pruner.from_pretrained(tiny_line_head)
    expected = probabilities(np.asarray(call(pruner.head, pooled, hints, 0 * labels)))
    ((_, scores),) = pruner.score([read_trajectory(row)], lambda t: t)
    np.testing.assert_allclose(scores[4], expected, atol=5e-3)  # Stores hold float16.


def test_it_learns_which_lines_to_keep(tiny_line_head):
    messages = helpers.labelled_trajectory(50)["messages"]
    pruned = Pruner.from_pretrained(tiny_line_head).prune(messages)
    before, after = (
        [line.split()[0] for message in chat[2::2] for line in split_lines(message["content"])]
        for chat in (messages, pruned)
    )

    def share(words):
        return sum(word in words for word in after) / sum(word in words for word in before)

    assert share(helpers.SIGNAL) > 0.95
    assert share(helpers.NOISE) < 0.1


def test_the_token_heads_options_are_refused():
    with pytest.raises(PrunerError, match="only with kind: token"):
        Architecture.parse({"kind": "line", "length_embedding": False}, "")
