"""`Pruner.prune_from_states` as a share of the prefill whose states it reads.

    python benchmarks/serve_states.py chats.jsonl.gz

The prefill is this package's own, of the output's tokens alone, with no history to attend to and
only as far as the head's layer. An engine's costs more, so its share is smaller.
"""

import time
from pathlib import Path

import numpy as np
import typer
from serve import read_chats

from jax_pruner import Pruner
from jax_pruner.policy.newest import NewestOutput

LENGTHS = (256, 512, 1024, 2048)  # Outputs are cut to these, so that no padding is timed.


def main(chats: Path, head: str | None = None, outputs: int = 6) -> None:
    pruner = Pruner.from_pretrained(head)
    tokenizer, backbone = pruner.editor.tokenizer, pruner.scorer.source.backbone
    turns = [
        (message["content"] or "", chat[:index])
        for chat in read_chats(chats)
        for index, message in enumerate(chat)
        if message["role"] == "tool"
    ]
    for length in LENGTHS:
        times = []
        for whole, history in turns:
            ids, starts = tokenizer.encode(whole)
            if not length < len(ids) < 2 * length:
                continue
            if not NewestOutput.read(text := whole[: starts[length]], history).candidates(
                pruner.policy
            ):
                continue
            for _ in range(2):  # The first may compile.
                started = time.perf_counter()
                states = np.asarray(backbone(ids[None, :length]))[0]
                prefilled = time.perf_counter()
                pruner.prune_from_states(text, states, starts[:length], history)
            times.append((prefilled - started, time.perf_counter() - prefilled))
            if len(times) == outputs:
                break
        prefill, pruning = 1000 * np.mean(times, axis=0)
        print(f"| {length:,} | {prefill:.0f} ms | {pruning:.1f} ms | {pruning / prefill:.1%} |")


if __name__ == "__main__":
    typer.run(main)
