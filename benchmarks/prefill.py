"""The first 17 layers of SmolLM2, in each engine, on the same real tokens.

    python benchmarks/prefill.py chats.jsonl.gz

It needs the bench extra, and llama.cpp's programs on the PATH.
"""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import transformers
import typer
from engines import Engine, in_jax, in_transformers, median_cosine, roofline, speeds
from measuring import Result
from prefill_peers import in_llama_cpp, in_onnx_runtime

from jax_pruner import load_backbone
from jax_pruner.heads.manifest import DEFAULT_HEAD, Manifest
from jax_pruner.trajectories.files import read_rows

TARGETS = {512: "2x", 2048: "1.5x", 8192: "1.5x"}
LAYERS = 17
LEAST_COSINE = 0.995


def save_cut_model(folder: Path) -> None:
    reads = Manifest.of_folder(DEFAULT_HEAD).reads
    source = reads.backbone.files()
    transformers.logging.set_verbosity_error()
    transformers.AutoModelForCausalLM.from_pretrained(
        source.name, revision=source.revision, num_hidden_layers=LAYERS, dtype="float32"
    ).save_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source.name, revision=source.revision)
    tokenizer.save_pretrained(folder)


def tool_tokens(chats: Path, folder: Path) -> np.ndarray:
    rows = itertools.islice(read_rows(str(chats)), 8)
    text = "".join(
        o.text for row in rows if row.trajectory for o in row.trajectory.outputs.values()
    )
    return np.array([transformers.AutoTokenizer.from_pretrained(folder).encode(text)])


def compare(ours: Engine, peers: list[Engine], exact: list[Engine], ids: np.ndarray) -> dict:
    """Every engine runs once; then ours takes turns with the two fastest that are exact enough."""
    survey = speeds(peers, ids, rounds=1)
    finalists = sorted(exact, key=survey.__getitem__)[-2:]
    return survey | speeds([ours, *finalists], ids, rounds=max(4, 2**14 // ids.size))


def main(chats: Path) -> list[Result]:
    with tempfile.TemporaryDirectory() as scratch:
        save_cut_model(folder := Path(scratch))
        ids, backbone = tool_tokens(chats, folder), load_backbone(folder, "int8")
        ours = in_jax(backbone)
        peers = [*in_transformers(folder), *in_onnx_runtime(folder), *in_llama_cpp(folder)]
        expected = peers[0].states(ids[:, :2048])
        cosines = {e: median_cosine(e.states(ids[:, :2048]), expected) for e in [*peers, ours]}
        exact = [peer for peer in peers if cosines[peer] >= LEAST_COSINE]
        by_length = {length: compare(ours, peers, exact, ids[:, :length]) for length in TARGETS}
    for engine, cosine in cosines.items():
        figures = " | ".join(f"{found[engine]:,.0f}" for found in by_length.values())
        print(f"| {engine.name} | {figures} | {cosine:.4f} |")
    print("| Roofline |", " | ".join(f"{roofline(backbone, n):,.0f}" for n in TARGETS), "| |")
    results = []
    for length, found in by_length.items():
        best = max(exact, key=found.__getitem__)
        ratio = f"{found[ours] / found[best]:.2f}x"
        results.append(Result(f"Prefill, {length:,} tokens", best.name, TARGETS[length], ratio))
    return results


if __name__ == "__main__":
    typer.run(main)
