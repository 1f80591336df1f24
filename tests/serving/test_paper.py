"""/health and /prune."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jax_pruner import Policy
from jax_pruner.policy import markers
from jax_pruner.policy.newest import NewestOutput
from tests import helpers
from tests.pruning.texts import by_scores, chat, kept_lines, noise, outputs_in, signal
from tests.serving.running import request_for

TEXT = noise(20) + signal(5) + noise(30)
PRUNED = f"(filtered 20 lines)\n{signal(5)}(filtered 30 lines: 26-55)\n"


def test_the_reply_has_the_papers_fields(server):
    reply = server.prune(TEXT, tools=[], pruner_backend="ours", output_format="x").json()
    before, after = (server.service.tokenizer.count([text]) for text in (TEXT, PRUNED))
    assert reply.pop("latency_ms") > 0
    assert reply.pop("kept_reasons") == ["score"] * 3 + ["row"] * 2
    assert reply == {
        "pruned_code": PRUNED,
        "kept_lines": [21, 22, 23, 24, 25],
        "original_lines": 55,
        "kept_line_count": 5,
        "original_chars": len(TEXT),
        "pruned_chars": len(PRUNED),
        "original_tokens": before,
        "pruned_tokens": after,
        "backend": "ours",
        "error_msg": None,
    }
    assert server.http.get("/health").json() == {"status": "healthy", "head_loaded": True}
    saved = f'jax_pruner_tokens_saved_total{{route="prune"}} {before - after}.0'
    assert saved in server.http.get("/metrics").text


@pytest.mark.parametrize("kind", ["token", "line", "token history", "line history"])
def test_results_are_those_of_prune_at_any_threshold(serve, pruners, kind):
    server, messages = serve(kind), helpers.labelled_trajectory(7, 4, (60, 300))["messages"]
    results = []
    for threshold in (0.5, 0.2, 0.9):
        expected = outputs_in(replace(pruners[kind], policy=Policy(threshold)).prune(messages))
        replies = [
            server.prune(
                messages[n]["content"],
                history=messages[:n],
                tool_call=messages[n - 1]["tool_calls"][0],
                threshold=threshold,
            )
            for n in range(2, len(messages), 2)
        ]
        assert [reply.json()["pruned_code"] for reply in replies] == expected
        results.append(expected)
    assert results[0] != outputs_in(messages)
    assert server.metric("outputs_total", source="prefill") == 4


def test_each_spelling_of_a_call_is_the_same_request(server):
    task, turn = request_for(TEXT)["history"]
    call = {"name": "bash", "arguments": {"command": "cat part0"}}
    thought = {"role": "assistant", "content": turn["content"]}
    prose = {"role": "assistant", "content": f"{turn['content']}\n```bash\ncat part0\n```"}
    for last, spelled in [
        (turn, call),
        (turn, None),
        (thought, turn["tool_calls"][0]),
        (prose, call),
    ]:
        assert (
            server.prune(TEXT, history=[task, last], tool_call=spelled).json()["pruned_code"]
            == PRUNED
        )
    assert server.metric("outputs_total", source="prefill") == 1
    assert server.prune(TEXT, history=[task]).json()["pruned_code"] == PRUNED


def test_a_wrapper_stays_and_its_lines_are_counted(server):
    wrap = "<returncode>0</returncode>\n<output>\n{}</output>".format
    reply = server.prune(wrap(TEXT)).json()
    assert reply["pruned_code"] == wrap(PRUNED)
    assert reply["kept_lines"] == [1, 2, 23, 24, 25, 26, 27, 58]
    reply = server.prune(json.dumps({"returncode": 0, "output": TEXT})).json()
    assert json.loads(reply["pruned_code"]) == {"returncode": 0, "output": PRUNED}


def test_a_repeat_is_known_by_its_pruned_copy_as_the_papers_clients_keep_it(server):
    history = chat(PRUNED.replace(": 26-55", "") + "\n<note>Ask again to see it all.</note>")
    assert server.prune(TEXT, history=history).json()["pruned_code"] == TEXT
    other = TEXT.replace(signal(5), signal(5, 1))
    assert not all(kept_lines(other, server.prune(other, history=history).json()["pruned_code"]))


def test_threshold_zero_costs_no_prefill(server):
    assert server.prune(TEXT, threshold=0).json()["kept_line_count"] == 55
    assert server.metric("batches_total") == 0


def test_what_cannot_be_pruned_comes_back_whole_with_the_cause(serve):
    server = serve(output_lines=60)
    for text, fields, cause in [
        (TEXT, {"history": ["oops"]}, "message 1: it has no 'role'"),
        (noise(61), {}, "more than 60 lines"),
    ]:
        reply = server.prune(text, **fields).json()
        assert reply["pruned_code"] == text and cause in reply["error_msg"]
        assert reply["kept_line_count"] == reply["original_lines"]


def test_a_malformed_body_is_refused_by_name(server):
    for body, status, cause in [
        (b"{", 400, "not JSON"),
        (b"\xff\xfe\xfd", 400, "not JSON"),
        (b"[" * 100_000, 400, "not JSON"),
        (b"[]", 422, "the body"),
        (b"{}", 422, "tool_response: Field required"),
        (b'{"tool_response": "", "threshold": 2}', 422, "threshold"),
        (b'{"tool_response": "", "threshold": NaN}', 422, "threshold"),
        (b'{"tool_response": "", "history": {}}', 422, "history"),
    ]:
        reply = server.http.post("/prune", content=body)
        assert reply.status_code == status and cause in reply.json()["error"]["message"]


@given(
    unwanted=st.lists(st.booleans(), min_size=10, max_size=40),
    marker=st.sampled_from([markers.PAPER, "[{first}..{last}]", "<{n} of them, 2 go>", "[cut]"]),
    end=st.sampled_from(["\n", "\r\n"]),
)
def test_any_pruned_copy_marks_a_repeat(pruners, unwanted, marker, end):
    policy, tokenizer = Policy(marker=marker, min_chars=1), pruners["token"].editor.tokenizer
    text = noise(len(unwanted)).replace("\n", end)
    history = chat(by_scores(policy, text, 1.0 - np.array(unwanted), tokenizer).text)
    same, other = (helpers.turn("", command)[0] for command in ("cat part0", "cat other"))
    assert not NewestOutput.read(text, [*history, same]).candidates(policy)
    assert NewestOutput.read(text, [*history, other]).candidates(policy)
