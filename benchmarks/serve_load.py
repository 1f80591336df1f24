"""Many clients at once, of which some hang up or send malformed bodies.

    python benchmarks/serve_load.py chats.jsonl.gz --head HEAD

Each valid request is held to what `Pruner.prune` gives for it. They cycle through more outputs
than the server's 1 MiB cache holds, so that most are prefilled again. Exits with 1 on a fault.
"""

import collections
import json
import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import measuring  # noqa: F401  (it puts the tests on the path)
import psutil
import typer
from serve import read_chats

from jax_pruner import Pruner
from tests.serving.replay import Chat, Upstream, outputs_in, serving

MALFORMED = [b"{", b"\xff\xfe\xfd", b"[]", b'{"tool_response": 1}', b"[" * 100_000, b" " * 2**21]
LATER = [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "Thanks."}]


def distinct_chats(path: Path, count: int) -> list[Chat]:
    """A task, a call and its output, with the task numbered so that no two are alike."""
    turns = [
        chat[index - 1 : index + 1]
        for chat in read_chats(path)
        for index, message in enumerate(chat)
        if message["role"] == "tool" and chat[index - 1].get("tool_calls")
        if 500 < len(message["content"] or "") < 2000
    ]
    return [
        [{"role": "user", "content": f"Fix bug {number}."}, *turns[number % len(turns)]]
        for number in range(count)
    ]


def act(http: httpx2.Client, rng: random.Random, chat: Chat, expected: str) -> str:
    """Makes one request, and says how it went."""
    is_proxied, luck = rng.random() < 0.5, rng.random()
    call = next(c for c in chat[1]["tool_calls"] if c["id"] == chat[2]["tool_call_id"])
    request = {"history": chat[:2], "tool_call": call, "tool_response": chat[2]["content"]}
    path = "/v1/chat/completions" if is_proxied else "/prune"
    body = json.dumps({"messages": chat + LATER} if is_proxied else request).encode()
    if luck < 0.1:
        status = http.post("/prune", content=rng.choice(MALFORMED)).status_code
        return "malformed, refused" if status in (400, 413, 422, 429) else f"FAULT {status}"
    if luck < 0.2:
        with socket.create_connection((http.base_url.host, http.base_url.port)) as connection:
            head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
            connection.sendall(head.encode() + body[: rng.choice([99, None])])
            time.sleep(rng.random() / 10)
        return "hung up"
    reply = http.post(path, content=body)
    if reply.status_code == 429:
        time.sleep(float(reply.headers["Retry-After"]))
        return "429"
    answer = reply.raise_for_status().json()
    text = outputs_in(answer["messages"])[0] if is_proxied else answer["pruned_code"]
    return "right" if text == expected else "FAULT: wrong answer"


def main(
    chats: Path, head: str | None = None, clients: int = 32, seconds: int = 120, count: int = 2400
) -> None:
    cases = distinct_chats(chats, count)
    expected = [outputs_in(c)[0] for c in Pruner.from_pretrained(head).prune_many(cases)]
    shortened = sum(e != chat[2]["content"] for e, chat in zip(expected, cases, strict=True))
    options = [
        "--cache-mb",
        1,
        "--max-queue",
        24,
        "--max-body-mb",
        1,
        *["--head", head] * bool(head),
    ]
    is_over = threading.Event()

    def client(url: str, seed: int) -> collections.Counter[str]:
        rng, outcomes = random.Random(seed), collections.Counter[str]()
        with httpx2.Client(base_url=url, timeout=120) as http:
            while not is_over.is_set():
                number = rng.randrange(count)
                outcomes[act(http, rng, cases[number], expected[number])] += 1
        return outcomes

    with (
        Upstream() as echo,
        serving("--upstream", echo.url, *options) as (url, process),
        ThreadPoolExecutor(clients) as pool,
    ):
        echo.answer = lambda handler, request: handler.reply(200, request.body)
        results, megabytes = pool.map(client, [url] * clients, range(clients)), []
        for _ in range(12):
            time.sleep(seconds / 12)
            megabytes.append(round(psutil.Process(process).memory_info().rss / 1e6))
        is_over.set()
        outcomes = sum(results, collections.Counter[str]())
        metrics = httpx2.get(f"{url}/metrics").text.splitlines()
    print(f"{count} chats, {shortened} of them shortened: {dict(outcomes)}")
    print(f"The server's memory over time, in MB: {megabytes}")
    print(
        *(m for m in metrics if m.startswith("jax") and "_bucket" not in m and "_created" not in m),
        sep="\n",
    )
    raise typer.Exit(any("FAULT" in outcome for outcome in outcomes))


if __name__ == "__main__":
    typer.run(main)
