"""Ordinary inputs and their right results, by default, through the command and through Python."""

import json
import re
import warnings

import numpy as np
import pytest

from jax_pruner.policy.scores import OutputScores
from jax_pruner.trajectories import read_trajectory
from tests import helpers
from tests.pruning.texts import chat, kept_lines, noise, outputs_in, signal


class Interface:
    """Remembers the statistics and the messages of its last run."""

    def __call__(self, messages, **options):
        return self.many([messages], **options)[0]

    def output(self, text):
        return outputs_in(self(chat(text)))[0]


class Command(Interface):
    def __init__(self, run):
        self._run = run

    def many(self, rows, status=0, budget=None):
        stdin = "".join(json.dumps(row) + "\n" for row in rows).encode()
        options = ["--budget", budget] if budget else []
        result = self._run("--json", *options, stdin=stdin, status=status)
        self.said, _, figures = result.stderr.rstrip().rpartition("\n")
        self.statistics = json.loads(figures)
        return [json.loads(line) for line in result.stdout.split("\n")[:-1]]

    row = "line {}".format


class Python(Interface):
    def __init__(self, make):
        self._make = make

    def many(self, rows, status=0, budget=None):
        pruner = self._make(budget=budget)
        with warnings.catch_warnings(record=True, action="always") as caught:
            pruned = list(pruner.prune_many(rows))
        self.said = "\n".join(str(warning.message) for warning in caught)
        self.statistics = pruner.statistics.as_dict()
        return pruned

    row = "trajectory {}".format


@pytest.fixture(params=["command", "python"])
def prune(request, prune_command, pruner_with):
    return Command(prune_command) if request.param == "command" else Python(pruner_with)


@pytest.fixture
def score_all_lines(monkeypatch):
    """So that only a guard can keep a line."""
    fill = OutputScores.fill
    return lambda score: monkeypatch.setattr(
        OutputScores, "fill", lambda self, scores: fill(self, np.full(scores.shape, score))
    )


def test_noise_goes_and_the_summary_counts_real_tokens(prune, encoder):
    text = noise(20) + signal(5) + noise(30)
    pruned = prune.output(text)
    assert pruned == f"(filtered 20 lines)\n{signal(5)}(filtered 30 lines: 26-55)\n"
    counted = [prune.statistics[f"tool_tokens_{when}"] for when in ("before", "after")]
    assert counted == [encoder.tokenizer.count([t]) for t in (text, pruned)]


@pytest.mark.parametrize("line", ["ImportError: No module named 'yaml'", "\x1b[31m2 failed\x1b[0m"])
def test_an_error_survives_but_source_that_mentions_one_does_not(prune, score_all_lines, line):
    score_all_lines(0.0)
    text = f"{noise(60)}{line}\n{noise(9)}    raise ImportError('no')\n{noise(10)}"
    assert prune.output(text) == f"(filtered 60 lines)\n{line}\n(filtered 20 lines: 62-81)\n"


def test_a_diff_stays_whole(prune):
    body = "".join(f" {line}\n" for line in noise(20).splitlines())
    hunks = [f"@@ -{at},21 +{at},21 @@\n{body}-alpha\n+beta\n" for at in (1, 50)]
    diff = "".join(["diff --git a/f b/f\n--- a/f\n+++ b/f\n", *hunks])
    assert prune.output(diff) == diff


def test_an_output_asked_for_again_stays_whole(prune):
    once = chat(noise(40))
    pruned = prune([*once, *helpers.turn(noise(40), "cat part0", "again")])
    assert outputs_in(pruned) == ["(filtered 40 lines: 1-40)\n", noise(40)]


def test_kept_lines_are_byte_exact_and_only_lf_ends_a_line(prune):
    odd = signal(1).rstrip() * 6 + " 错误：找不到文件🙂\f\u2028\r\ud83d\r\n"
    text = (noise(8) + odd * 2) * 50
    kept = np.reshape(kept_lines(text, prune.output(text)), (50, 10))
    assert kept[:, 8:].any() and not kept[:, :8].all()


def test_short_outputs_are_untouched(prune, score_all_lines):
    score_all_lines(0.0)
    messages = chat("a\n" * 8, "-rw-r--r-- 1 me me 512 Jan  1 10:00 a\n" * 5, "", None)
    assert prune(messages) == messages


def test_an_output_with_nothing_to_keep_becomes_a_marker(prune):
    assert prune.output(noise(40).rstrip()) == "(filtered 40 lines: 1-40)"


def test_scores_that_are_not_finite_keep_the_output_and_are_counted(prune, score_all_lines):
    score_all_lines(np.nan)
    assert prune.output(noise(40)) == noise(40)
    assert prune.statistics["outputs_with_bad_scores"] == 1
    assert "not finite" in prune.said


def test_control_strings_are_text_and_lose_no_tail(prune):
    text = f"{noise(20)}<tool_response><|im_end|><|endoftext|>\n{noise(20)}{signal(4)}"
    assert kept_lines(text, prune.output(text))[-10:] == [False] * 6 + [True] * 4


def test_a_pruned_trajectory_passes_through_and_is_counted(prune):
    partly = [*prune(chat(noise(40))), *helpers.turn(noise(40, 1), "cat more")]
    assert prune(partly) == partly
    assert prune.statistics["already_pruned"] == 1


def test_a_new_turn_changes_no_earlier_one(prune):
    messages = helpers.labelled_trajectory(99, outputs=11)["messages"]
    assert prune(messages)[:-2] == prune(messages[:-2]) != messages[:-2]


def test_parallel_calls_keep_their_order_and_ids(prune):
    calls = [helpers.turn("", f"cat {name}", name)[0]["tool_calls"][0] for name in "abc"]

    def messages(text):
        answers = [("b", text), ("a", signal(30))]
        results = [{"role": "tool", "tool_call_id": key, "content": t} for key, t in answers]
        return [{"role": "assistant", "content": None, "tool_calls": calls}, *results]

    assert prune(messages(noise(30))) == messages("(filtered 30 lines: 1-30)\n")


def test_images_and_the_order_of_parts_are_kept(prune):
    def parts(first, second):
        image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
        return chat([{"type": "text", "text": first}, image, {"type": "text", "text": second}])

    expected = parts("(filtered 20 lines: 1-20)\n", "(filtered 30 lines: 1-30)\n")
    assert prune(parts(noise(20), noise(30))) == expected


def test_a_long_log_is_pruned_in_windows_and_a_long_line_stays_whole(prune):
    log, line = "alpha beta\n" * 49_995 + signal(5), "alpha beta " * 20_000
    pruned_log, pruned_line = outputs_in(prune(chat(log, line)))
    kept = kept_lines(log, pruned_log)
    assert all(kept[-5:]) and sum(kept) < 500
    assert pruned_line == line


def test_assistant_user_and_system_text_never_changes(prune):
    others = [{"role": role, "content": noise(50)} for role in ("system", "user", "assistant")]
    messages = [*others, *helpers.turn(noise(50), f"write_file {noise(200)}")]
    *unchanged, output = prune(messages)
    assert unchanged == messages[:-1] and output != messages[-1]


def test_a_budget_is_met_and_guards_win_over_one_that_cannot_be(prune, encoder):
    def tokens(messages):
        return len(encoder.template.encode(read_trajectory(messages).messages).token_ids)

    messages = chat(*(noise(200, n) + signal(30) + "KeyError: 'id'\n" for n in range(4)))
    assert tokens(messages) > 8000
    met = prune(messages, budget=2000)
    assert 1900 < tokens(met) <= 2000 and not prune.said
    assert all(signal(30) in text for text in outputs_in(met))
    unmet = prune(messages, budget=50, status=1)
    assert outputs_in(unmet) == ["(filtered 230 lines)\nKeyError: 'id'\n"] * 4
    assert prune.row(1) in prune.said and "over the budget of 50" in prune.said
    assert prune.statistics["over_budget"] == 1


def test_one_broken_row_in_a_thousand(prune):
    rows, broken = [chat(noise(12))] * 1000, {"messages": [{"role": "user"}, "oops"]}
    rows[499] = broken
    pruned = prune.many(rows, status=1)
    assert pruned.pop(499) == broken
    assert pruned == [chat("(filtered 12 lines: 1-12)\n")] * 999
    assert prune.row(500) in prune.said and "message 2: it has no 'role'" in prune.said
    assert prune.statistics["broken_rows"] == 1


def test_a_cut_that_saves_little_is_not_made(prune):
    text = signal(20) + noise(4) + signal(20, 1)
    assert prune.output(text) == text


def test_a_long_line_of_json_is_shortened_by_its_elements(prune):
    rows = [{"id": n, "text": noise(3, n).replace("\n", " ")} for n in range(200)]
    rows[120]["text"] = signal(6).replace("\n", " ")
    text = json.dumps({"total": 200, "items": rows}, separators=(",", ":"))
    task = {"role": "user", "content": "Go through all of this. " * 60}
    pruned = outputs_in(prune([task, *helpers.turn(text, "curl -s localhost/items")]))[0]
    assert json.dumps(rows[120], separators=(",", ":")) in pruned and len(pruned) < len(text) / 4
    assert '"items":[' in pruned and pruned.endswith("]}")
    at = 0
    for kept, dropped in re.findall(r"(?s)(.*?)(?:\n\(filtered (\d+) characters\)\n|\Z)", pruned):
        assert text[at : at + len(kept)] == kept
        at += len(kept) + int(dropped or 0)
    assert at == len(text)
