"""`jax-pruner prune` beside PyTorch, as whole processes on the same trajectories.

    python benchmarks/prune.py chats.jsonl.gz --trajectories 4

The paper's procedure reads the chat so far, through every layer, in float32. Here each stretch of
history that fits the backbone's context is one forward pass: the arithmetic of a perfectly reused
KV cache. Its head has random weights, which changes no cost. The middle rows give transformers
our windows and layers, to show which gain comes from where.
"""

import gzip
import itertools
import json
import multiprocessing
import sys
import tempfile
from pathlib import Path

import typer
from measuring import JAX_PRUNER, Result, measure

IN_PYTORCH = """
import json, sys, transformers
model = transformers.AutoModel.from_pretrained(sys.argv[1], trust_remote_code=True)
model.load_backbone(dtype=sys.argv[3])
for line in open(sys.argv[2], "rb"):
    print(json.dumps(model.prune(json.loads(line))))
"""


def export_heads(folder: Path) -> None:
    from jax_pruner.converters import export_head

    from jax_pruner.encoding.windows import Window
    from jax_pruner.heads.manifest import DEFAULT_HEAD, Architecture, Manifest, StateSpec
    from jax_pruner.heads.saving import new_head, save_head

    backbone = Manifest.of_folder(DEFAULT_HEAD).reads.backbone
    reads = StateSpec(
        backbone=backbone,
        layers={backbone.num_layers: "final_norm"},
        precision="float32",
        window=Window("history", max_tokens=8192),
    )
    paper = Manifest(reads=reads, architecture=Architecture(kind="token", standardise=False))
    save_head(folder / "random", new_head(paper.architecture, backbone.width), paper)
    export_head(folder / "random", folder / "paper", "transformers")
    export_head(DEFAULT_HEAD, folder / "default", "transformers")


def last_rows(chats: Path, count: int, path: Path) -> Path:
    """A file with too few is repeated."""
    opener = gzip.open if chats.suffix == ".gz" else open
    with opener(chats, "rb") as rows, path.open("wb") as out:
        out.writelines(itertools.islice(itertools.cycle(reversed(list(rows))), count))
    return path


def main(chats: Path, trajectories: int = 4, peers: bool = True, head: str = "") -> list[Result]:
    """HEAD replaces the default in jax-pruner's own rows."""
    prune = (*JAX_PRUNER, "prune", *(("--head", head) if head else ()))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rows = last_rows(chats, trajectories, folder / "rows.jsonl")
        ours = (*prune, rows, "-o", folder / "out.jsonl", "--json")
        runs = {}
        if peers:
            with multiprocessing.Pool(1) as pool:
                pool.apply(export_heads, [folder])
            torch = (sys.executable, "-c", IN_PYTORCH)
            alike = (*torch, folder / "default", rows)
            runs = {
                "The paper's procedure, transformers": (*torch, folder / "paper", rows, "float32"),
                "Our windows and layers, transformers, float32": (*alike, "float32"),
                "Our windows and layers, transformers, bfloat16": (*alike, "bfloat16"),
                "jax-pruner prune --precision float32": (*ours, "--precision", "float32"),
            }
        runs["jax-pruner prune"] = ours
        first = last_rows(chats, min(trajectories, 4), folder / "first.jsonl")
        for precision in ("float32", "int8") if peers else ("int8",):  # Download and compile.
            measure(*prune, first, "--precision", precision)
        results = {title: measure(*command) for title, command in runs.items()}
    slowest = max(result.seconds for result in results.values())
    for title, (seconds, peak_mb, _) in results.items():
        print(f"| {title} | {seconds:.1f} s | {slowest / seconds:.1f}x | {peak_mb:,.0f} MB |")
    print(json.loads(results["jax-pruner prune"].stdout))
    ratio = slowest / results["jax-pruner prune"].seconds
    return [Result("`prune`, whole process", "the paper's procedure", "8x", f"{ratio:.1f}x")]


if __name__ == "__main__":
    typer.run(main)
