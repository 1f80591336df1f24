"""Times pruning from saved scores at several file sizes, and the refusal of oversized rows.

jax-pruner prune sample.jsonl -o /dev/null --save-scores sample.scores
python benchmarks/rethreshold.py sample.jsonl sample.scores
"""

import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer
from measuring import JAX_PRUNER, measure

# What any Python tool that rewrites JSONL has to do.
COPY = """
import json, sys
with open(sys.argv[1], "rb") as rows, open(sys.argv[2], "w") as out:
    out.writelines(json.dumps(json.loads(row)) + "\\n" for row in rows)
"""


def write_repeated(path: Path, opening: bytes, body: bytes, times: int) -> Path:
    with path.open("wb") as file:
        file.write(opening)
        file.writelines([body] * times)
    return path


def time_sizes(sample: Path, scores: Path, megabytes: list[int], folder: Path) -> None:
    """The scores are repeated with the rows, so that both files grow."""
    rows, (header, entries) = sample.read_bytes(), scores.read_bytes().split(b"\n", 1)
    print("     MB  seconds   MB/s  peak MB  JSON copy, MB/s")
    for wanted in megabytes:
        times, out = math.ceil(wanted * 1e6 / len(rows)), folder / "out.jsonl"
        source = write_repeated(folder / "in.jsonl", b"", rows, times)
        saved = write_repeated(folder / "scores.jsonl", header + b"\n", entries, times)
        ours = measure(
            *JAX_PRUNER, "prune", source, "-o", out, "--scores", saved, "--threshold", 0.6
        )
        copy, size = measure(sys.executable, "-c", COPY, source, out), times * len(rows) / 1e6
        print(
            f"{size:7,.0f} {ours.seconds:8.1f} {size / ours.seconds:6.1f} {ours.peak_mb:8.0f}"
            f" {size / copy.seconds:16.0f}"
        )


def time_refusals(folder: Path) -> None:
    cases = {
        "a row of 640 MiB": (b'{"messages": [{"role": "tool", "content": "', b"x" * 2**20, 640),
        "a million levels of nesting": (b"", b'{"messages":', 10**6),
    }
    for name, parts in cases.items():
        command = [*JAX_PRUNER, "prune", write_repeated(folder / "in.jsonl", *parts)]
        started = time.perf_counter()
        said = subprocess.run(command, capture_output=True, text=True).stderr
        print(f"{name}: {time.perf_counter() - started:.1f} s, {said.split(': ')[-1].strip()}")


def main(
    sample: Annotated[Path, typer.Argument(help="Plain JSONL, a trajectory a line.")],
    scores: Annotated[Path, typer.Argument(help="Its scores, from prune --save-scores.")],
    megabytes: Annotated[list[int] | None, typer.Option(help="Default: 20, 200, 2000.")] = None,
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        time_sizes(sample, scores, megabytes or [20, 200, 2000], Path(folder))
        time_refusals(Path(folder))


if __name__ == "__main__":
    typer.run(main)
