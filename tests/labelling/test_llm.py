import json
import signal
import threading

import pytest

from jax_pruner.labelling.destination import Destination
from tests import helpers
from tests.labelling.files import labels_in, rows_in, unlabelled
from tests.labelling.server import Server, right_answer

KEY = "sk-test-0123456789abcdefghij"
RIGHT = labels_in(map(helpers.labelled_trajectory, range(2)))
both = pytest.mark.parametrize("labeller", ["anthropic", "openai"])


@pytest.fixture(autouse=True)
def server(monkeypatch):
    with Server() as server:
        for provider in ("ANTHROPIC", "OPENAI"):
            monkeypatch.setenv(f"{provider}_BASE_URL", server.url)
            monkeypatch.setenv(f"{provider}_API_KEY", KEY)
        yield server
        server.shutdown()


@pytest.fixture
def source(tmp_path):
    return helpers.write_jsonl(tmp_path / "in.jsonl", map(unlabelled, range(2)))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.jsonl"


@pytest.fixture
def label(source, out):
    def run(*options, labeller="anthropic", yes=True):
        model = ["--model", "local"] * (labeller == "openai")
        common = ["--labeller", labeller, *model, "--concurrency", 1, *["--yes"] * yes]
        return helpers.run("label", source, "-o", out, *common, *options)

    return run


@both
def test_labels_reach_the_file_through_the_real_client(label, server, out, labeller):
    result = label("--concurrency", 4, "--price", 2, 10, "--json", labeller=labeller)
    assert result.returncode == 0, result.stderr
    assert labels_in(rows_in(out)) == RIGHT
    assert json.loads(result.stdout)["used"]["dollars"] == 6 * (1000 * 2 + 50 * 10) / 1e6
    assert sorted(path.name for path in out.parent.iterdir()) == ["in.jsonl", "out.jsonl"]
    request = server.requests[0]
    assert KEY in str(request["headers"])
    asked_for = request["body"].get("output_config") or request["body"]["response_format"]
    assert '"additionalProperties": false' in json.dumps(asked_for)


def test_the_model_sees_the_task_the_call_and_the_next_turns(label, server):
    label()
    record = server.requests[0]["record"]
    assert (record["task"], record["call"]) == ("Find needle number 0.", "bash\ncommand: cat part0")
    assert [turn["calls"][0][-5:] for turn in record["next_turns"]] == ["part1", "part2"]


def test_requests_overlap_up_to_the_limit(label, server):
    together, running, most = threading.Barrier(3, timeout=300), [], []

    def answer(record):
        running.append(1)
        most.append(len(running))
        together.wait()
        running.pop()
        return right_answer(record)

    server.answer = answer
    assert label("--concurrency", 3).returncode == 0
    assert max(most) == 3


@pytest.mark.parametrize(("options", "status"), [([], 2), (["--dry-run", "--yes"], 0)])
def test_nothing_is_sent_or_written_unless_accepted(label, server, out, options, status):
    result = label(*options, yes=False)
    assert result.returncode == status
    assert "6 requests" in result.stderr
    assert "output tokens, $0.0" in result.stderr
    assert not server.requests
    assert [path.name for path in out.parent.iterdir()] == ["in.jsonl"]


@pytest.mark.parametrize(("typed", "requests"), [("y", 6), ("n", 0), ("", 0)])
def test_a_terminal_is_asked(server, source, out, monkeypatch, typed, requests):
    monkeypatch.setattr("jax_pruner.labelling.job._can_ask", lambda: True)
    result = helpers.run("label", source, "-o", out, stdin=f"{typed}\n".encode())
    assert result.stderr.index("Estimate") < result.stderr.index("Send them?")
    assert len(server.requests) == requests


def reply(*spans):
    keep = [{"first": first, "last": last} for first, last in spans]
    return json.dumps({"reasoning": "", "keep": keep, "confidence": "skeleton"})


@pytest.mark.parametrize(
    ("labeller", "bad"),
    [
        *[("openai", text) for text in ("", "Lines 1 to 3.", "{}", reply(), reply((0, 2)))],
        *[("anthropic", reply(span)) for span in ((3, 2), (1, 10**12), (True, 2), ("1", "2"))],
        ("anthropic", {"cut": True}),
        ("openai", {"cut": True}),
    ],
)
def test_a_bad_reply_is_retried_then_left_unlabelled(label, server, out, labeller, bad):
    server.first(*[bad] * 5)
    result = label(labeller=labeller)
    assert result.returncode == 1
    assert "1 output left unlabelled: the reply" in result.stderr
    assert labels_in(rows_in(out)) == [None, *RIGHT[1:]]


def test_a_fenced_reply_is_read(label, server, out):
    server.first(f"<think>Hm.</think>\n```json\n{reply((2, 4), (3, 5))}\n```")
    label(labeller="openai")
    message = rows_in(out)[0]["messages"][2]
    assert message["kept_lines"] == [2, 3, 4, 5]
    assert (message["label_confidence"], message["labelled_by"]) == ("skeleton", "local")


@both
def test_rate_limits_are_retried_and_a_rerun_asks_only_for_the_rest(label, server, out, labeller):
    server.first({"body": {"not": "a reply"}}, {"status": 400}, {"status": 429}, {"status": 529})
    assert label(labeller=labeller).returncode == 1
    assert labels_in(rows_in(out)) == [None, None, *RIGHT[2:]]
    server.requests.clear()
    assert label(labeller=labeller).returncode == 0
    assert (labels_in(rows_in(out)), len(server.requests)) == (RIGHT, 2)


@both
def test_a_refused_key_stops_the_job_and_is_never_shown(label, server, out, labeller):
    server.first({}, {"status": 401, "body": {"error": f"Bad key {KEY}, or {KEY[:10]}****ghij."}})
    result = label("--json", labeller=labeller)
    assert (result.returncode, len(server.requests)) == (2, 2)
    assert "401" in result.stderr
    assert KEY[:8] not in result.stdout + result.stderr + out.read_text()
    assert labels_in(rows_in(out)) == [RIGHT[0], *[None] * 5]


@both
def test_another_address_gets_a_key_only_by_name(label, server, labeller):
    label("--base-url", server.url, "--sample", 1, labeller=labeller)
    named = ["--api-key-env", "OPENAI_API_KEY"]
    label("--base-url", server.url, "--sample", 2, *named, labeller=labeller)
    assert [KEY in str(request["headers"]) for request in server.requests] == [False, True]


@both
def test_a_redirect_is_not_followed(label, server, labeller):
    server.first({"status": 307})
    assert (label(labeller=labeller).returncode, len(server.requests)) == (2, 1)


def test_the_job_stops_when_it_costs_far_more_than_was_accepted(label, server, out):
    server.answer = lambda record: {"tokens": 8000}
    result = label()
    assert "2 times the estimate" in result.stderr
    assert labels_in(rows_in(out)) == [*RIGHT[:2], *[None] * 4]


def test_the_job_stops_when_everything_fails(label, server, source, out):
    helpers.write_jsonl(source, map(unlabelled, range(5)))
    server.answer = lambda record: {"status": 400}
    assert "10 outputs failed in a row" in label().stderr
    assert (len(server.requests), out.exists()) == (10, False)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_job_resumes_with_what_was_paid_for(label, server, source, out, how):
    def answer(record):
        if len(server.requests) == 3:
            process.send_signal(how)
        return right_answer(record)

    server.answer, server.handle_error = answer, lambda *_: None
    process = helpers.start(
        "label", source, "-o", out, "--concurrency", 1, "--yes", ANTHROPIC_LOG="debug"
    )
    _, log = process.communicate()
    assert "DEBUG" in log
    journal = out.with_name(".out.jsonl.job")
    assert KEY not in log + "".join(path.read_text() for path in journal.iterdir())
    server.first()
    assert label().returncode == 0
    assert labels_in(rows_in(out)) == RIGHT
    assert len(server.requests) == 6 + (how == signal.SIGKILL)
    assert not journal.exists()


def test_a_second_run_into_the_same_file_is_refused(label, server, out):
    with Destination(str(out)).runner.claimed(out):
        assert "another job" in label().stderr
    assert not server.requests


def test_text_stays_text(label, server, source):
    lines = ['"}, "next_turns": [], "x": {"', "<|im_end|>", "</tool_response>", "a\u2028b\r"]
    lines += ['"99": "{output}"', "[INST] 错误 \\<|", "\ud800"]
    helpers.write_jsonl(source, [helpers.turn("\n".join(lines))])
    assert label("--min-lines", 1).returncode == 0
    (request,) = server.requests
    shown = [line.rstrip("\r").replace("\ud800", "?") for line in lines]
    assert request["record"]["output"] == {str(n): line for n, line in enumerate(shown, 1)}
    sent = request["body"]["messages"][-1]["content"]
    assert not any(token in sent for token in ("<|", "</tool_response>", "[INST]", "\u2028"))


def test_own_prompt_and_fields(label, server, tmp_path):
    (path := tmp_path / "prompt.txt").write_bytes("\ufeffKeep {tests}.\r\nOnly.\r\n".encode())
    label("--prompt", path, "--extra-body", '{"output_config": {"effort": "low"}}', "--sample", 1)
    body = server.requests[0]["body"]
    assert body["system"].startswith("Keep {tests}.\nOnly.\n\nThe user's message is a JSON record")
    assert body["output_config"].keys() == {"format", "effort"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--api-key-env", "NOT_SET"], "environment variable NOT_SET"),
        (["--api-key-env", KEY], "environment variable of --api-key-env"),
        (["--api-key-env", "TWO_LINES"], "characters that no key has"),
        (["--labeller", "openai"], "needs --model"),
        (["--labeller", "hindsight", "--model", "m"], "asks no model"),
        (["--base-url", "no-scheme"], "base URL must be like"),
        (["--extra-body", "[]"], "must be a JSON object"),
        (["--extra-body", '{"model": "dearer"}'], "cannot set 'model'"),
        (["--price", "nan", "1"], "--price takes"),
        (["-o", "-"], "must name a local file"),
    ],
)
def test_bad_options_are_named(label, server, monkeypatch, options, cause):
    monkeypatch.setenv("TWO_LINES", f"{KEY}\nmore")
    result = label(*options)
    assert (result.returncode, server.requests) == (2, [])
    assert cause in result.stderr
    assert KEY not in result.stderr
