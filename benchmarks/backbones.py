"""Prefill speed of the two large families on the CPU: against transformers, and by length.

python benchmarks/backbones.py
"""

import tempfile
import timeit
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import torch
import transformers
from backbones_checkpoints import CONFIGS, VOCABULARY, save_random

from jax_pruner import load_backbone
from jax_pruner.backbones import Backbone

SHORT, LONG = 2048, 16_384
REPEATS = 3  # After one run to warm up. The fastest counts.
TOKENS = np.random.default_rng(0).integers(VOCABULARY, size=(1, LONG))


class Timed(NamedTuple):
    seconds_per_token: float
    states: np.ndarray


def ours(backbone: Backbone, length: int) -> Timed:
    def run() -> np.ndarray:
        return np.asarray(backbone(TOKENS[:, :length]))

    states = run()
    return Timed(min(timeit.repeat(run, number=1, repeat=REPEATS)) / length, states)


def theirs(folder: Path, precision: str) -> Timed:
    """Without a language-model head or a cache. It picks its own fastest kernels."""
    model = transformers.AutoModel.from_pretrained(folder, dtype=precision)

    @torch.inference_mode()
    def run() -> torch.Tensor:
        return model(torch.as_tensor(TOKENS[:, :SHORT]), use_cache=False).last_hidden_state

    states = run().float().numpy()
    return Timed(min(timeit.repeat(run, number=1, repeat=REPEATS)) / SHORT, states)


def median_cosine(a: np.ndarray, b: np.ndarray) -> float:
    norms = np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1)
    return float(np.median((a * b).sum(axis=-1) / norms))


def compare(folder: Path) -> None:
    """int8 is set against the faster of transformers' precisions."""
    peers = {precision: theirs(folder, precision) for precision in ("float32", "bfloat16")}
    fastest = min(peers.values(), key=lambda peer: peer.seconds_per_token)
    print(f"  tokens/s at {SHORT:,}  transformers  jax-pruner  ratio  cosine to their float32")
    for precision in ("float32", "bfloat16", "int8"):
        own, peer = ours(load_backbone(folder, precision), SHORT), peers.get(precision, fastest)
        speed, peer_speed = 1 / own.seconds_per_token, 1 / peer.seconds_per_token
        cosine = median_cosine(own.states, peers["float32"].states)
        print(
            f"  {precision:<17}{peer_speed:14,.0f}{speed:12,.0f}"
            f"{speed / peer_speed:6.1f}x  {cosine:.5f}"
        )


def by_length(folder: Path, label: str) -> None:
    backbone = load_backbone(folder, "bfloat16")
    short, long = (1e6 * ours(backbone, length).seconds_per_token for length in (SHORT, LONG))
    print(f"  {label}: {short:.0f} µs a token at {SHORT:,} and {long:.0f} at {LONG:,}, in bfloat16")


def main() -> None:
    jax.config.update("jax_platforms", "cpu")
    transformers.logging.disable_progress_bar()
    print(
        f"jax {jax.__version__}, torch {torch.__version__}, transformers {transformers.__version__}"
    )
    for family in CONFIGS:
        print(family)
        with tempfile.TemporaryDirectory() as folder:
            save_random(Path(folder), family)
            compare(Path(folder))
            by_length(Path(folder), "as it is")
        with tempfile.TemporaryDirectory() as folder:
            save_random(Path(folder), family, global_layers=False)
            by_length(Path(folder), "with no global layer")


if __name__ == "__main__":
    main()
