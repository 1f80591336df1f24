"""Peak memory of `prune` and `serve`, on one huge output and on one very long run.

    python benchmarks/memory.py --layer 1

`--layer` makes a copy of the head read that layer. It is much quicker, and the host holds the same
data. The first row shows what a small job takes with the head as it is.
"""

import json
import random
import re
import shutil
import tempfile
import urllib.request
from pathlib import Path
from typing import Any

import typer
from measuring import JAX_PRUNER, ROOT, measure

from tests.serving.replay import Chat, Upstream, serving

WORDS = ("parse", "cache", "value", "build", "result", "module", "header", "index")


def chat_of(outputs: int, lines: int, words: int) -> Chat:
    rng, chat = random.Random(0), [{"role": "user", "content": "Why is the build slow?"}]
    for number in range(outputs):
        function = {"name": "bash", "arguments": json.dumps({"command": f"./step {number}"})}
        call = {"id": f"c{number}", "type": "function", "function": function}
        text = "".join(" ".join(rng.choices(WORDS, k=words)) + "\n" for _ in range(lines))
        turn: dict[str, Any] = {"role": "assistant", "content": "Next.", "tool_calls": [call]}
        chat += [turn, {"role": "tool", "tool_call_id": call["id"], "content": text}]
    return [*chat, {"role": "assistant", "content": "Done."}, {"role": "user", "content": "Go on."}]


def at_layer(head: Path, layer: int, copy: Path) -> Path:
    manifest = json.loads((shutil.copytree(head, copy) / "head.json").read_bytes())
    manifest["reads"]["layers"] = {layer: "rms"}
    (copy / "head.json").write_text(json.dumps(manifest))
    return copy


def through_the_proxy(head: Path, chat: Chat) -> float:
    options = "--head", head, "--threshold", "1"  # A head keeps most of such odd text.
    with Upstream() as upstream, serving(*options, "--upstream", upstream.url) as (url, pid):
        body = json.dumps({"model": "m", "messages": chat}).encode()
        urllib.request.urlopen(f"{url}/v1/chat/completions", body).read()
        if b"(filtered " not in upstream.requests[-1].body:
            raise RuntimeError("the proxy pruned nothing")
        peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
        return int(peak[1]) * 1024 / 1e6 if peak else float("nan")


def main(head: Path = ROOT / "jax_pruner/heads/default", layer: int = 0) -> None:
    chats = {
        "One output of 100 lines": chat_of(1, 100, 8),
        "One output of 130,000 lines": chat_of(1, 130_000, 1),
        "2,000 turns of 50 lines": chat_of(2000, 50, 3),
    }
    with tempfile.TemporaryDirectory() as scratch:
        source, quick = Path(scratch, "chat.json"), Path(scratch, "head")
        quick = at_layer(head, layer, quick) if layer else head
        print("| Input | `prune` | `serve` |\n| --- | --- | --- |")
        cases = [(*next(iter(chats.items())), head), *((*case, quick) for case in chats.items())]
        for name, chat, folder in cases[0 if layer else 1 :]:
            source.write_text(json.dumps(chat))
            peaks = measure(*JAX_PRUNER, "prune", source, "--head", folder).peak_mb
            served = through_the_proxy(folder, chat)
            note = f", layer {layer}" * (folder != head)
            print(f"| {name}{note} | {peaks:,.0f} MB | {served:,.0f} MB |", flush=True)


if __name__ == "__main__":
    typer.run(main)
