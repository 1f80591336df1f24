"""Prefill speed of the two large families on the CPU: against transformers, and by length.

python benchmarks/backbones.py
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from backbones_checkpoints import CONFIGS, VOCABULARY, save_random
from engines import in_jax, in_transformers, median_cosine, roofline, speeds
from measuring import Result

from jax_pruner import load_backbone

SHORT, LONG = 2048, 16_384
TOKENS = np.random.default_rng(0).integers(VOCABULARY, size=(1, LONG))


def compare(folder: Path, family: str) -> Iterator[Result]:
    """int8 is set against the faster of transformers' precisions."""
    ids, peers = TOKENS[:, :SHORT], list(in_transformers(folder))
    backbones = [load_backbone(folder, precision) for precision in ("float32", "bfloat16", "int8")]
    ours = list(map(in_jax, backbones))
    found, expected = speeds([*peers, *ours], ids, rounds=6), peers[0].states(ids)
    peers.append(max(peers, key=found.__getitem__))
    for backbone, own, peer in zip(backbones, ours, peers, strict=True):
        cosine, ratio = median_cosine(own.states(ids), expected), found[own] / found[peer]
        print(
            f"| `{family}` | {backbone.precision} | {found[peer]:,.0f} | {found[own]:,.0f} "
            f"| {roofline(backbone, SHORT):,.0f} | {cosine:.5f} |"
        )
        yield Result(f"`{family}` prefill, {backbone.precision}", peer.name, "3x", f"{ratio:.1f}x")


def by_length(folder: Path, label: str) -> None:
    own = in_jax(load_backbone(folder, "bfloat16"))
    short, long = (1e6 / speeds([own], TOKENS[:, :n], rounds=4)[own] for n in (SHORT, LONG))
    print(f"{label}: {short:.0f} µs a token at {SHORT:,} and {long:.0f} at {LONG:,}, in bfloat16")


def main() -> list[Result]:
    results = []
    for family in CONFIGS:
        with tempfile.TemporaryDirectory() as folder:
            save_random(Path(folder), family)
            results += compare(Path(folder), family)
            by_length(Path(folder), family)
        with tempfile.TemporaryDirectory() as folder:
            save_random(Path(folder), family, global_layers=False)
            by_length(Path(folder), "with no global layer")
    return results


if __name__ == "__main__":
    main()
