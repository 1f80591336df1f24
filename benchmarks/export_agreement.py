"""How many lines the transformers export keeps or drops as `prune --precision float32` does.

python benchmarks/export_agreement.py chats.jsonl.gz --python /env/without/jax/bin/python
"""

import json
import re
import tempfile
from pathlib import Path
from typing import Annotated

import typer
from measuring import JAX_PRUNER, measure
from prune import last_rows

from jax_pruner.lines import split_lines
from jax_pruner.trajectories import read_trajectory

IN_PYTORCH = """
import importlib.util, json, sys
from transformers import AutoModel
assert importlib.util.find_spec("jax") is None, "this environment has JAX"
model = AutoModel.from_pretrained(sys.argv[1], trust_remote_code=True)
for line in open(sys.argv[2], "rb"):
    print(json.dumps(model.prune(json.loads(line))))
"""


def kept_lines(title: str, *command: object) -> list[bool]:
    """Runs a command that prints pruned trajectories, and reads their markers."""
    seconds, _, printed = measure(*command)
    kept = []
    for row in printed.splitlines():
        for output in read_trajectory(json.loads(row)).outputs.values():
            for line in split_lines(output.text):
                marker = re.fullmatch(r"\(filtered (\d+) lines(: \d+-\d+)?\)\s*", line)
                kept += [False] * int(marker[1]) if marker else [True]
    print(f"{title}: kept {sum(kept):,} of {len(kept):,} in {seconds:.1f} s")
    return kept


def main(
    chats: Path,
    python: Annotated[Path, typer.Option()],
    head: str = "default",
    trajectories: int = 2,
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        rows = last_rows(chats, trajectories, Path(scratch, "rows.jsonl"))
        export = Path(scratch, "export")
        measure(*JAX_PRUNER, "convert", "export", head, export, "--to", "transformers")
        in_torch = kept_lines("transformers", python, "-I", "-c", IN_PYTORCH, export, rows)
        options = ("--precision", "float32", *(() if head == "default" else ("--head", head)))
        in_jax = kept_lines("jax-pruner", *JAX_PRUNER, "prune", rows, *options)
    same = sum(a == b for a, b in zip(in_torch, in_jax, strict=True))
    print(f"The same on {same:,} of {len(in_jax):,} lines ({same / len(in_jax):.3%})")


if __name__ == "__main__":
    typer.run(main)
