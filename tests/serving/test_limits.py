"""Keys, sizes, the queue and the caches."""

import json
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import jax
import numpy as np
import pytest

from jax_pruner.serving import app
from tests import helpers
from tests.pruning.texts import chat, noise, signal
from tests.serving.replay import serving
from tests.serving.running import request_for, wait_for


def test_a_key_is_needed_and_never_goes_upstream(serve, upstream):
    server, messages = serve(key="ours"), chat("")
    assert server.http.get("/health").status_code == 200
    for headers in ({}, {"X-Pruner-Key": "our"}, {"Authorization": "Basic ?"}):
        assert server.complete(messages, headers=headers).status_code == 401
    assert server.prune("").status_code == server.http.get("/metrics").status_code == 401
    assert not upstream.requests
    assert server.post("/prune", request_for(""), auth=("anyone", "ours")).status_code == 200
    for headers, passed in [
        ({"X-Pruner-Key": "ours", "Authorization": "Bearer theirs"}, "Bearer theirs"),
        ({"Authorization": "Bearer ours"}, None),
        ({"X-Api-Key": "ours"}, None),
    ]:
        assert server.complete(messages, headers=headers).status_code == 200
        seen = upstream.requests[-1].headers
        assert seen["Authorization"] == passed and "ours" not in str(seen)


def test_without_a_key_a_web_page_is_refused(server):
    for headers, status in [
        ({"Host": "pages.test"}, 403),
        ({"Origin": "https://pages.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "[::1]:1", "Origin": "http://localhost:3000"}, 200),
    ]:
        assert server.post("/prune", request_for(""), headers=headers).status_code == status


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.test"])
def test_binding_elsewhere_needs_a_key(monkeypatch, host):
    monkeypatch.setattr(app, "bind", mock.Mock(side_effect=OSError("would bind")))
    monkeypatch.setenv("JAX_PRUNER_API_KEY", "")
    assert "needs a key" in helpers.run("serve", "--host", host).stderr
    monkeypatch.setenv("JAX_PRUNER_API_KEY", "ours")
    assert "would bind" in helpers.run("serve", "--host", host).stderr


def test_bad_settings_are_named_before_a_model_loads(server):
    for options, cause in [
        (["--upstream", "localhost:8000"], "must start with http"),
        (["--upstream", "http://me:secret@localhost"], "no password"),
        (["--port", server.address[1]], "cannot listen"),
    ]:
        result = helpers.run("serve", *options)
        assert result.returncode == 2 and cause in result.stderr and "secret" not in result.stderr


def test_a_large_or_slow_body_is_refused_without_being_read(serve):
    server = serve(body_bytes=1000, body_seconds=0.2)
    assert server.status_of("/prune", length=10**9) == 413
    assert server.status_of("/prune", b"{", length=10) == 408
    assert server.http.post("/v1/messages", content=iter([b" " * 600] * 2)).status_code == 413


def test_bodies_in_progress_are_bounded(serve):
    server = serve(body_bytes=1000, bodies_at_once=1)
    with server.open("/prune", b" " * 999, length=1000):
        wait_for(lambda: server.prune("").status_code == 429)
    wait_for(lambda: server.prune("").status_code == 200)


def test_a_full_queue_gives_429_and_those_in_it_share_batches(serve, hold):
    server = serve(queue=7)
    texts = [noise(20 + n) + signal(3) for n in range(7)]
    server.prune(noise(40))
    released = hold(server)
    with ThreadPoolExecutor(14) as pool:
        replies = pool.map(server.prune, texts * 2)
        wait_for(lambda: server.metric("queue_length") == 7)
        refused = [server.prune(noise(50)), server.complete(chat(noise(50), ""))]
        assert [(r.status_code, r.headers["Retry-After"]) for r in refused] == [(429, "1")] * 2
        assert server.prune(noise(40)).status_code == 200  # From the cache.
        assert server.complete(chat(noise(50))).status_code == 200  # Needs no score yet.
        released.set()
        expected = [f"(filtered {20 + n} lines)\n{signal(3)}" for n in range(7)]
        assert [reply.json()["pruned_code"] for reply in replies] == expected * 2
    assert server.metric("outputs_total", source="prefill") == 8
    assert server.metric("batches_total") < 8


def test_a_client_that_leaves_frees_its_place(serve, hold):
    server = serve(queue=1)
    released = hold(server)
    with server.open("/prune", json.dumps(request_for(noise(40))).encode()):
        wait_for(lambda: server.metric("queue_length") == 1)
    wait_for(lambda: server.metric("queue_length") == 0)
    released.set()
    assert server.prune(noise(40)).json()["kept_lines"] == []


def test_a_short_output_does_not_wait_for_all_of_a_long_one(server, hold):
    released, batcher = hold(server), server.service.batcher
    batcher.source.read = run = mock.Mock(wraps=batcher.source.read)
    with ThreadPoolExecutor() as pool:
        pool.submit(server.prune, noise(900))
        wait_for(lambda: run.called)
        pool.submit(server.prune, noise(20))
        wait_for(lambda: batcher._waiting)
        released.set()
    lines = [window.line_counts[-1] for call in run.call_args_list for window in call.args[0]]
    assert lines[:3] == [900, 20, 900]


def test_results_stay_within_their_bound_and_come_out_the_same_again(serve):
    server = serve(result_bytes=5000)
    texts = [noise(30, n) + signal(9, n) for n in range(8)]
    first, again = ([server.prune(text).json()["pruned_code"] for text in texts] for _ in range(2))
    assert first == again and server.metric("outputs_total", source="prefill") == 16
    assert 0 < server.metric("cache_bytes", cache="results") <= 5000


@pytest.mark.parametrize("is_history_pruned", [False, True])
def test_a_chats_state_is_carried_to_its_next_turn_and_changes_no_score(serve, is_history_pruned):
    cached, uncached = (serve("line history", prefix_bytes=size) for size in (2**20, 0))
    history = [{"role": "user", "content": signal(90)}]
    for number in range(3):
        call, output = helpers.turn(noise(25, number) + signal(5), f"cat {number}")
        history.append(call)
        before = [server.metric("tokens_prefilled_total") for server in (cached, uncached)]
        for server in (cached, uncached):
            reply = server.prune(output["content"], history=history, tool_call=None).json()
        history.append(output | {"content": reply["pruned_code"]} if is_history_pruned else output)
    assert cached.metric("tokens_prefilled_total") - before[0] < reply["original_tokens"] + 500
    assert uncached.metric("tokens_prefilled_total") - before[1] > 1000
    scores = [[r.scores.scores for r in s.service._results.values()] for s in (cached, uncached)]
    np.testing.assert_array_equal(*scores)
    assert 0 < cached.metric("cache_bytes", cache="prefixes") <= 2**20


@pytest.mark.parametrize("kind", ["chat", "line history"])
def test_nothing_compiles_once_it_is_serving(serve, kind):
    server = serve(kind, output_lines=512)
    jax.clear_caches()
    jax.monitoring.register_event_duration_secs_listener(listener := mock.Mock())

    def compilations():
        return sum("backend_compile" in call.args[0] for call in listener.call_args_list)

    try:
        server.service.compile()
        at_start = compilations()
        for lines in (15, 70, 150, 500):
            assert server.prune(noise(lines)).json()["kept_line_count"] < lines
    finally:
        jax.monitoring.unregister_event_duration_listener(listener)
    assert compilations() == at_start > 0


def test_the_command_serves(tiny_head, upstream, server):
    options = ["--upstream", upstream.url, "--marker", "[{n} cut]", "--exclude-tool", "submit"]
    with serving("--head", tiny_head, *options) as (url, _):
        assert server.http.get(f"{url}/health").json()["status"] == "healthy"
        server.post(f"{url}/v1/chat/completions", {"messages": chat(noise(40), "")})
        assert b"[40 cut]" in upstream.requests[-1].body
        excluded = request_for(noise(40)) | {"tool_call": {"name": "submit"}}
        assert server.post(f"{url}/prune", excluded).json()["kept_line_count"] == 40
