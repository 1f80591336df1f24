"""What `jax-pruner serve` costs an agent, as a process of its own on loopback.

    python benchmarks/serve.py proxy chats.jsonl.gz
    python benchmarks/serve.py turns chats.jsonl.gz

The file holds OpenAI chat messages with tool calls. The server has compiled, and cached nothing.
"""

import gzip
import itertools
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import measuring  # noqa: F401  (it puts the tests on the path)
import typer

from tests.serving.replay import Chat, Upstream, check_whole_once, outputs_in, replay, serving

app = typer.Typer()
CLIENTS = [("openai", False), ("anthropic", True), ("openai", True), ("anthropic", False)]


def read_chats(path: Path) -> list[Chat]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as rows:
        return [json.loads(row)["messages"] for row in rows]


@app.command()
def proxy(chats: Path, trajectories: int = 4, seconds: float = 5, head: str = "") -> None:
    """Agents replay a trajectory each, all at once, through the proxy and straight upstream."""
    runs = list(zip(read_chats(chats)[:trajectories], itertools.cycle(CLIENTS), strict=False))
    options = ["--head", head] if head else []

    def timed(url: str, number: int) -> float:
        (chat, (api, stream)), started = runs[number], time.perf_counter()
        replay(api, f"{url}/{number}", chat, stream)
        return time.perf_counter() - started

    with (
        Upstream() as direct,
        Upstream(seconds) as behind,
        serving("--upstream", behind.url, *options) as (url, _),
        ThreadPoolExecutor(2 * len(runs)) as pool,
    ):
        for api, stream in CLIENTS:  # The clients import much at their first request.
            replay(api, direct.url, [{"role": "user", "content": "Hello."}], stream)
        direct.seconds = seconds
        both = [pool.map(timed, [at] * len(runs), range(len(runs))) for at in (direct.url, url)]
        without, through = map(list, both)
        metrics = httpx2.get(f"{url}/metrics").text.splitlines()
    for number, (chat, (api, stream)) in enumerate(runs):
        requests = [r for r in behind.requests if r.path.startswith(f"/{number}/")]
        later = check_whole_once(chat, requests)
        shortened = sum(a != b for a, b in zip(later, outputs_in(chat), strict=False))
        print(
            f"| {api}{', streamed' * stream} | {len(requests)} turns | {shortened} shortened "
            f"| {without[number]:.2f} s | {through[number]:.2f} s |"
        )
    print(f"Added wall time, pooled: {sum(through) / sum(without) - 1:.2%}")
    print(*(m for m in metrics if m.startswith("jax_pruner_") and "_total" in m), sep="\n")


@app.command()
def turns(chats: Path, outputs: int = 6, head: str = "") -> None:
    """/prune on the same outputs at turns 2 and 50 of the longest chat, in which each is new."""
    everything = read_chats(chats)
    chat = max(everything, key=lambda chat: (len(outputs_in(chat)) >= 50, len(str(chat))))
    places = [index for index, message in enumerate(chat) if message["role"] == "tool"]
    texts = [text for other in everything if other is not chat for text in outputs_in(other)]
    texts = sorted((t for t in texts if t.count("\n") >= 15 and "@@ -" not in t), key=len)
    texts = [text for text in texts if len(text) >= 500]
    with serving(*["--head", head] * bool(head)) as (url, _), httpx2.Client(timeout=None) as http:

        def timed(turn: int, text: str) -> float:
            body = json.dumps({"history": chat[: places[turn - 1]], "tool_response": text})
            started = time.perf_counter()
            reply = http.post(f"{url}/prune", content=body).raise_for_status().json()
            assert reply["error_msg"] is None, reply["error_msg"]
            return time.perf_counter() - started

        for turn in (2, 50):  # As the turn before would have, this leaves the history's state.
            timed(turn, texts[-1][:2000])
        print(f"History at turn 50: {len(json.dumps(chat[: places[49]])):,} characters")
        for share in (0, 0.5, 0.9):
            chosen = list(dict.fromkeys(texts[int(share * len(texts)) :]))[:outputs]
            pairs = [(timed(2, text), timed(50, text)) for text in chosen]
            early, late = (1000 * statistics.median(column) for column in zip(*pairs, strict=True))
            cached = 1000 * timed(50, chosen[0])
            print(
                f"| {len(chosen[0]):,} characters | {early:.0f} ms | {late:.0f} ms "
                f"| {late / early:.2f}x | {cached:.0f} ms |"
            )


if __name__ == "__main__":
    app()
