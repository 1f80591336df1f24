"""What the upstream and the client see of each other."""

import copy
import gzip
import json
import threading

import httpx2
import openai
import pytest

from jax_pruner.serving import app
from tests import helpers
from tests.pruning.texts import chat, noise, outputs_in
from tests.serving import replay as replaying
from tests.serving.running import wait_for

TWO_TURNS = chat(noise(40), noise(30, 1))
MARKED = ["(filtered 40 lines: 1-40)\n", noise(30, 1)]


def received(upstream):
    return outputs_in(json.loads(upstream.requests[-1].body)["messages"])


@pytest.mark.parametrize("api", ["openai", "anthropic"])
@pytest.mark.parametrize(("stream", "kind"), [(False, "line"), (True, "token history")])
def test_official_clients_send_each_output_whole_once(serve, upstream, pruners, api, stream, kind):
    server, messages = serve(kind), helpers.labelled_trajectory(3, outputs=6)["messages"]
    assert replaying.replay(api, server.url, messages, stream) == ["Let me look."] * 7
    later = replaying.check_whole_once(messages, upstream.requests)
    assert later == outputs_in(pruners[kind].prune(messages))[:-1] != outputs_in(messages)[:-1]
    for request in upstream.requests:
        assert (request.headers["Authorization"] or request.headers["X-Api-Key"]).endswith("secret")
    wait_for(lambda: server.metric("outputs_total", source="prefill") == 6)
    assert server.metric("tokens_saved_total", route="proxy") > 0


def test_a_new_output_is_scored_while_the_model_generates(server, upstream, hold):
    released = hold(server)

    def generate(handler, request):
        released.set()  # The request got here without waiting for scores.
        wait_for(lambda: server.metric("outputs_total", source="prefill") == 1)
        handler.as_a_model(request)

    upstream.answer = generate
    assert server.complete(chat(noise(40))).status_code == 200


def test_results_that_arrive_as_user_turns_are_pruned(server, upstream):
    wrap = "<returncode>0</returncode>\n<output>\n{}</output>".format
    call = {"role": "assistant", "content": "THOUGHT: look.\n```bash\ncat notes\n```"}

    def run(*texts):
        results = ({"role": "user", "content": wrap(text)} for text in texts)
        return [TWO_TURNS[0], *(message for result in results for message in (call, result))]

    server.complete(run(*outputs_in(TWO_TURNS)))
    assert json.loads(upstream.requests[-1].body)["messages"] == run(*MARKED)


def test_the_start_of_a_reply_is_not_a_turn(server, upstream):
    server.complete([*TWO_TURNS, {"role": "assistant", "content": "So far,"}])
    assert received(upstream) == MARKED


def test_a_system_prompt_that_is_not_read_may_change(server):
    for clock in ("9:00", "9:01"):
        server.complete([{"role": "system", "content": clock}, *chat(noise(40), "short")])
    assert server.metric("outputs_total", source="prefill") == 1


def test_all_other_bytes_stay(server, upstream):
    source = f'{{ "seed":1.10e0, "user":"\\u00e9é",\n"messages":{json.dumps(TWO_TURNS)}}}'
    server.http.post("/v1/chat/completions", content=source.encode())
    expected = source.replace(json.dumps(noise(40)), json.dumps(MARKED[0]))
    assert upstream.requests[-1].body == expected.encode()


@pytest.mark.parametrize("body", [b"{", b"\xff", b'{"messages": [{"role": "user"}, 1]}', b""])
def test_a_body_that_cannot_be_read_goes_on_for_the_upstream_to_judge(server, upstream, body):
    upstream.answer = lambda handler, _: handler.reply(400, b"theirs")
    reply = server.http.post("/v1/messages", content=body)
    assert (reply.status_code, reply.content, upstream.requests[-1].body) == (400, b"theirs", body)


def test_if_scoring_fails_the_request_goes_on_and_the_log_has_no_text(server, upstream, caplog):
    def fail(*_):
        raise RuntimeError(noise(40))

    server.service.batcher.source = source = copy.copy(server.service.batcher.source)
    source.read = fail
    reply = server.complete(TWO_TURNS, params={"key": "secret"}, headers={"X-Api-Key": "secret"})
    assert reply.status_code == 200 and received(upstream) == outputs_in(TWO_TURNS)
    assert server.prune(noise(50)).json()["error_msg"] == "RuntimeError"
    assert server.http.get("/health").json()["status"] == "degraded"
    assert "RuntimeError" in caplog.text
    assert not any(word in caplog.text for word in ("secret", "alpha", "gamma"))
    del source.read
    server.complete(TWO_TURNS)
    assert received(upstream) == MARKED
    assert server.http.get("/health").json()["status"] == "healthy"


def test_errors_headers_and_encodings_pass_through(server, upstream):
    error = gzip.compress(b'{"error": {"message": "slow down"}}')
    headers = {"Content-Encoding": "gzip", "Retry-After": "7", "Set-Cookie": "user=first"}
    upstream.answer = lambda handler, _: handler.reply(429, error, headers)
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="secret", max_retries=0)
    with client, pytest.raises(openai.RateLimitError, match="slow down") as raised:
        client.models.list()
    assert raised.value.response.headers["Retry-After"] == "7"
    passed = server.http.get("/v1/models").headers  # That client hides cookies in its errors.
    assert {name: passed[name] for name in headers} == headers
    server.http.cookies.clear()
    server.http.get("/v1/models", headers={"Connection": "X-Hop", "X-Hop": "1"})
    seen = upstream.requests[-1].headers
    assert (seen["Cookie"], seen["X-Hop"], f"http://{seen['Host']}") == (None, None, upstream.url)


def test_a_redirect_is_passed_back_and_not_followed(server, upstream):
    upstream.answer = lambda handler, _: handler.reply(307, b"", {"Location": f"{upstream.url}/b"})
    assert server.http.get("/a").status_code == 307 and len(upstream.requests) == 1


def test_a_stream_arrives_as_it_is_made_and_a_cut_one_is_seen_to_be_cut(server, upstream):
    arrived = threading.Event()

    def stream(handler, _):
        handler.begin(200, {"Transfer-Encoding": "chunked"})
        handler.chunk(b"first")
        handler.close_connection = arrived.wait(60)

    upstream.answer = stream
    with server.http.stream("GET", "/events") as reply:
        chunks = reply.iter_raw()
        assert next(chunks) == b"first"
        arrived.set()
        with pytest.raises(httpx2.RemoteProtocolError):
            next(chunks)


@pytest.mark.parametrize("has_begun", [False, True])
def test_a_client_that_leaves_ends_the_upstreams_work(server, upstream, has_begun):
    ended = threading.Event()

    def wait_for_the_end(handler, _):
        if has_begun:
            handler.begin(200, {"Transfer-Encoding": "chunked"})
        handler.rfile.read(1)
        ended.set()

    upstream.answer = wait_for_the_end
    with server.open("/v1/embeddings", b"{}") as connection:
        wait_for(lambda: upstream.requests and (not has_begun or connection.recv(64)))
    assert ended.wait(60)


def test_an_upstream_that_is_down_gives_502(serve):
    with app.bind("127.0.0.1", 0) as unheard:
        server = serve(url=f"http://127.0.0.1:{unheard.getsockname()[1]}")
        assert server.complete(chat("")).status_code == 502


def test_paths_stay_under_the_upstreams(serve, upstream):
    upstream.answer = lambda handler, _: handler.reply(200, b"{}")
    server = serve(url=f"{upstream.url}/team/v1/")
    with replaying.Upstream() as other:
        host = other.url.removeprefix("http://")
        for target, path in [
            ("/v1/models?a=%20b", "/team/v1/models?a=%20b"),
            ("/models/a%2Fb", "/team/v1/models/a%2Fb"),
            (f"//{host}/x", f"/team/v1//{host}/x"),
            (f"/@{host}/x", f"/team/v1/@{host}/x"),
        ]:
            assert server.status_of(target) == 200 and upstream.requests.pop().path == path
        for target in ("/../x", "/a/%2e%2e/%2E%2E/x", "/..%2fx", "/..\\x", f"@{host}/x"):
            assert server.status_of(target) in (400, 404)
        assert not upstream.requests
        server.status_of(f"{other.url}/x")
        assert not other.requests


def test_without_an_upstream_other_paths_are_not_found(serve):
    reply = serve(url=None).complete(TWO_TURNS)
    assert reply.status_code == 404 and "--upstream" in reply.text
