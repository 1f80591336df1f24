"""A labelled file as Headroom compresses it, for `jax-pruner eval --against`.

    pip install headroom-ai
    unshare --net python benchmarks/headroom_peer.py valid.jsonl.gz headroom.jsonl

It runs offline, so without its own learned compressor. Each labelled output is compressed as the
newest message of its chat, with no recent message protected.
"""

import json
import os
from pathlib import Path

import typer

from jax_pruner.trajectories.files import read_rows
from jax_pruner.trajectories.rewriting import rewrite_document

QUIET = {
    **dict.fromkeys(("HEADROOM_OFFLINE", "HF_HUB_OFFLINE", "DO_NOT_TRACK"), "1"),
    **dict.fromkeys(("HEADROOM_TELEMETRY", "HEADROOM_BEACON", "HEADROOM_UPDATE_CHECK"), "off"),
}


def main(labelled: str, output: Path) -> None:
    os.environ.update(QUIET)
    import headroom

    with output.open("w") as out:
        for record, trajectory, *_ in read_rows(labelled):
            if trajectory is None:
                continue
            messages, texts = record.document["messages"], {}
            for index, message in trajectory.labelled.items():
                assert message.path is not None
                at = int(str(message.path[1]))
                task = next(turn for turn in messages if turn["role"] == "user")
                call = next(turn for turn in messages[at::-1] if turn["role"] == "assistant")
                result = headroom.compress([task, call, messages[at]], protect_recent=0)
                texts[index] = result.messages[-1]["content"]
            out.write(
                json.dumps(rewrite_document(record.document, trajectory.changes(texts))) + "\n"
            )


if __name__ == "__main__":
    typer.run(main)
