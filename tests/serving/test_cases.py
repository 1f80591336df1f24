"""The ordinary inputs of `prune`, through /prune and through the proxy."""

import copy
import json

import numpy as np
import pytest

from jax_pruner.scoring import scorer
from jax_pruner.trajectories import read_trajectory
from jax_pruner.trajectories.rewriting import rewrite_document
from tests import helpers
from tests.pruning import test_cases as cases
from tests.pruning.texts import chat, noise, outputs_in, signal

SHARED = [
    cases.test_an_error_survives_but_source_that_mentions_one_does_not,
    cases.test_a_diff_stays_whole,
    cases.test_an_output_asked_for_again_stays_whole,
    cases.test_kept_lines_are_byte_exact_and_only_lf_ends_a_line,
    cases.test_short_outputs_are_untouched,
    cases.test_an_output_with_nothing_to_keep_becomes_a_marker,
    cases.test_control_strings_are_text_and_lose_no_tail,
    cases.test_a_new_turn_changes_no_earlier_one,
    cases.test_parallel_calls_keep_their_order_and_ids,
    cases.test_images_and_the_order_of_parts_are_kept,
    cases.test_a_long_line_of_json_is_shortened_by_its_elements,
    cases.test_a_cut_that_saves_little_is_not_made,
    cases.test_assistant_user_and_system_text_never_changes,
]
globals().update({test.__name__: test for test in SHARED})


class Paper(cases.Interface):
    """As the paper's agents do: each output is sent after the pruned forms of earlier ones."""

    def __init__(self, server):
        self._server = server

    def __call__(self, messages):
        messages = copy.deepcopy(messages)
        for output in read_trajectory(messages).outputs.values():
            call = {"name": output.call.name, "arguments": output.call.arguments}
            reply = self._server.prune(
                output.text, history=messages[: output.path[0]], tool_call=call
            )
            messages = rewrite_document(messages, {output.path: reply.json()["pruned_code"]})
        return messages


class Proxy(cases.Interface):
    def __init__(self, server, upstream):
        self._server, self._upstream = server, upstream

    def __call__(self, messages):
        later = [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "Thanks."}]
        self._server.complete([*messages, *later]).raise_for_status()
        return json.loads(self._upstream.requests[-1].body)["messages"][:-2]


@pytest.fixture(params=["paper", "proxy"])
def prune(request, server, upstream):
    return Paper(server) if request.param == "paper" else Proxy(server, upstream)


@pytest.fixture
def score_all_lines(monkeypatch):
    return lambda score: monkeypatch.setattr(
        scorer, "probabilities", lambda x: np.full(x.shape, score)
    )


def test_a_long_log_is_pruned_in_windows(server, upstream):
    cases.test_a_long_log_is_pruned_in_windows_and_a_long_line_stays_whole(Proxy(server, upstream))


def test_scores_that_are_not_finite_keep_the_output_and_are_counted(prune, server, score_all_lines):
    score_all_lines(np.nan)
    assert prune.output(noise(40)) == noise(40)
    assert server.metric("failures_total", cause="not_finite") == 1


def test_a_pruned_chat_fed_back_in_does_not_change(prune):
    once = prune(chat(noise(40), signal(30), noise(30, 1) + signal(9) + noise(30, 2)))
    assert prune(once) == once


def test_an_output_that_holds_a_marker_changes_no_earlier_one(prune):
    marked = f"{noise(30, 1)}(filtered 3 lines)\n"
    assert outputs_in(prune(chat(noise(40), marked))) == ["(filtered 40 lines: 1-40)\n", marked]


def test_the_same_call_with_another_output_is_pruned(prune):
    again = helpers.turn(noise(41), "cat part0", "again")
    assert outputs_in(prune([*chat(noise(40)), *again]))[1] == "(filtered 41 lines: 1-41)\n"
