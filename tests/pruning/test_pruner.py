import copy
import itertools

import numpy as np
import pytest

from jax_pruner import Policy, Pruner, PrunerError
from jax_pruner.encoding.encoder import Encoder
from jax_pruner.trajectories import read_trajectory
from tests import helpers
from tests.pruning.texts import chat, kept_lines, noise, outputs_in, signal

RUNS = [helpers.labelled_trajectory(seed) for seed in range(100, 106)]


def scores_of(pruner, documents):
    return [scores for _, scores in pruner.score(documents, read_trajectory)]


def test_the_input_is_neither_changed_nor_shared(pruner_with):
    messages = chat(noise(40))
    original = copy.deepcopy(messages)
    pruned = pruner_with().prune(messages)
    assert pruned != original
    pruned[0]["content"] = "changed"
    assert messages == original


def test_one_broken_trajectory_is_an_error(pruner_with):
    with pytest.raises(PrunerError, match="known format"):
        pruner_with().prune({"text": "hello"})


def test_scores_are_the_same_alone_or_packed_with_others(pruner_with):
    pruner = pruner_with()
    for run, packed in zip(RUNS, scores_of(pruner, RUNS), strict=True):
        (alone,) = scores_of(pruner, [run])
        assert alone.keys() == packed.keys() == {2, 4, 6}
        for index in alone:
            np.testing.assert_allclose(packed[index], alone[index], atol=2e-4)


def test_an_endless_stream_is_pruned_lazily_and_in_order(pruner_with, monkeypatch):
    monkeypatch.setattr("jax_pruner.scoring.pruner.BLOCK_CHARS", 4000)
    endless = ({"id": n, "messages": chat(noise(20, n))} for n in itertools.count())
    pruned = itertools.islice(pruner_with().prune_many(endless), 20)
    assert [row["id"] for row in pruned] == list(range(20))
    assert next(endless)["id"] < 40


def test_scores_can_be_applied_under_another_policy(pruner_with):
    pruner, trajectory = pruner_with(), read_trajectory(RUNS[0])
    (scores,) = scores_of(pruner, RUNS[:1])
    pruner.policy = Policy(0.9, keep_last=1)
    applied = [output.text for output in pruner.apply(trajectory, scores).outputs.values()]
    assert applied == outputs_in(pruner_with(threshold=0.9, keep_last=1).prune(RUNS[0])["messages"])


def test_keep_used_protects_what_is_edited_later(pruner_with):
    line = noise(40).splitlines()[20]
    messages = [*chat(noise(40)), *helpers.turn("", f"sed -i 's/{line}/gone/' part0")]
    for options, is_kept in [
        ({}, True),
        ({"keep_used": False}, False),
        ({"hindsight": False}, False),
        ({"hindsight": False, "keep_used": True}, True),
    ]:
        pruned = outputs_in(pruner_with(**options).prune(messages))[0]
        assert np.flatnonzero(kept_lines(noise(40), pruned)).tolist() == [20] * is_kept


def test_pruned_history_scores_each_output_after_the_earlier_ones_were_pruned(
    pruner_with, monkeypatch
):
    read, encode = [], Encoder.encode

    def spy(self, messages, wanted, tasks):
        read.append([m.text for m in messages[: max(wanted) + 1] if m.role == "tool"])
        return encode(self, messages, wanted, tasks)

    monkeypatch.setattr(Encoder, "encode", spy)
    texts = [noise(30, seed) + signal(3) for seed in range(3)]
    pruned = outputs_in(pruner_with(history="pruned").prune(chat(*texts)))
    assert pruned == [f"(filtered 30 lines)\n{signal(3)}"] * 3
    assert read == [[*pruned[:n], texts[n]] for n in range(3)]


def test_another_precision_prunes_alike(pruner_with, tiny_head):
    pruner, messages = (
        Pruner.from_pretrained(tiny_head, precision="int8"),
        chat(noise(30) + signal(9)),
    )
    assert pruner.manifest.reads.precision == "int8"
    assert pruner.prune(messages) == pruner_with().prune(messages)
