import dataclasses
from unittest import mock

import numpy as np
import pytest

from jax_pruner import Policy, Pruner, PrunerError
from jax_pruner.heads.hints.overlaps import OverlapHints
from jax_pruner.heads.line_head import LineHead
from jax_pruner.scoring import scorer
from jax_pruner.trajectories import read_trajectory
from tests import helpers
from tests.pruning.texts import chat, noise, signal


def scores_of(pruner, messages):
    ((_, scores),) = pruner.score([messages], read_trajectory)
    return scores


def test_one_prefill_gives_hidden_states_and_line_masks(tiny_head):
    pruner, messages = Pruner.from_pretrained(tiny_head), helpers.labelled_trajectory(3)["messages"]
    scores = scores_of(pruner, messages)
    for threshold in (0.2, 0.6):
        pruner.policy, seen = Policy(threshold), set()
        for states, masks, token_ids, outputs, lines in pruner.prefill(messages):
            inside = lines >= 0
            places = list(zip(outputs[inside].tolist(), lines[inside].tolist(), strict=True))
            expected = [scores[output][line] >= threshold for output, line in places]
            assert np.asarray(masks)[inside].tolist() == expected and 0 < np.mean(expected) < 1
            assert not np.asarray(masks)[~inside].any()
            seen |= set(places)
            first = token_ids[:1, :100]  # A row starts with a window, which is read alone.
            alone = pruner.scorer.source.backbone.read(first, np.ones_like(first), [2])
            np.testing.assert_allclose(states[:1, :100], alone[0], atol=1e-4)
        assert len(seen) == sum(map(len, scores.values()))


def test_a_head_of_lines_has_no_masks(tiny_line_head):
    with pytest.raises(PrunerError, match="no masks"):
        next(Pruner.from_pretrained(tiny_line_head).prefill(chat(noise(30))))


def test_a_head_is_never_given_more_than_a_fixed_number_of_lines(tiny_line_head, monkeypatch):
    pruner = Pruner.from_pretrained(tiny_line_head)
    messages = chat((noise(40) + signal(20)) * 12, *(noise(50, seed) for seed in range(9)))
    at_once = scores_of(pruner, messages)
    monkeypatch.setattr(scorer, "LINES_AT_ONCE", 256)
    with mock.patch.object(LineHead, "decide", autospec=True, side_effect=LineHead.decide) as spy:
        in_stretches = scores_of(pruner, messages)
    assert max(sum(len(o.values) for o in call.args[1]) for call in spy.call_args_list) <= 256
    for index, scores in at_once.items():
        np.testing.assert_allclose(in_stretches[index], scores, atol=0.1 if index == 2 else 2e-4)


def test_windows_may_be_read_in_any_number_of_groups(tiny_line_head):
    pruner, messages = Pruner.from_pretrained(tiny_line_head), chat(noise(600), signal(30))
    together = scores_of(pruner, messages)
    pruner.scorer.source.tokens_at_once = 1
    for index, scores in scores_of(pruner, messages).items():
        np.testing.assert_allclose(scores, together[index], atol=1e-3)


def test_a_pruned_history_meets_each_message_once(tiny_line_head):
    pruner = dataclasses.replace(
        Pruner.from_pretrained(tiny_line_head), policy=Policy(history="pruned")
    )
    messages = chat(*(noise(30, seed) for seed in range(20)))
    with mock.patch.object(OverlapHints, "add", autospec=True, side_effect=OverlapHints.add) as add:
        pruned = pruner.prune(messages)
    added = [call.args[1].text for call in add.call_args_list]
    assert added == [message["content"] for message in pruned[:-1]] and pruned != messages
