"""What the prefill benchmarks share: engines to time, and this machine's roofline."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
import transformers
from measuring import in_turns, seconds

from jax_pruner.backbones import Backbone
from jax_pruner.backbones.accelerators import CHIPS, Chip
from jax_pruner.backbones.costs import Costs
from jax_pruner.backbones.kernels.numerics import product
from jax_pruner.backbones.sharding import MESH_AXES

jax.config.update("jax_platforms", "cpu")
transformers.logging.disable_progress_bar()


class Engine(NamedTuple):
    name: str
    states: Callable[[np.ndarray], np.ndarray]  # Of token ids [1, T].
    seconds: Callable[[np.ndarray], float]


def in_process(name: str, states: Callable[[np.ndarray], np.ndarray]) -> Engine:
    return Engine(name, states, lambda ids: seconds(lambda: states(ids)))


def in_jax(backbone: Backbone) -> Engine:
    return in_process(f"jax-pruner, {backbone.precision}", lambda ids: np.asarray(backbone(ids)))


def in_transformers(folder: Path) -> Iterator[Engine]:
    """Without a language-model head or a cache. It picks its own fastest kernels."""

    @torch.inference_mode()
    def states(model: torch.nn.Module, ids: np.ndarray) -> np.ndarray:
        return model(torch.as_tensor(ids), use_cache=False).last_hidden_state.float().numpy()

    for precision in ("float32", "bfloat16"):
        model = transformers.AutoModel.from_pretrained(folder, dtype=precision)
        yield in_process(f"transformers, {precision}", functools.partial(states, model))


def speeds(engines: list[Engine], ids: np.ndarray, rounds: int) -> dict[Engine, float]:
    """Tokens a second."""
    timers = {engine: functools.partial(engine.seconds, ids) for engine in engines}
    return {engine: ids.size / taken for engine, taken in in_turns(timers, rounds).items()}


def median_cosine(a: np.ndarray, b: np.ndarray) -> float:
    norms = np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1)
    return float(np.median((a * b).sum(axis=-1) / norms))


def roofline(backbone: Backbone, length: int) -> float:
    """Tokens a second if each product ran at this machine's peak, and all else were free."""
    costs = Costs(backbone, length, "cpu")
    return costs.tokens_per_second(dict.fromkeys(MESH_AXES, 1), this_machine())


@functools.cache
def this_machine() -> Chip:
    """Its peaks are those of large products, and of a sum over 1 GB."""

    def rate(amount: float, function: Callable[..., jax.Array], *arrays: jax.Array) -> float:
        run = functools.partial(jax.jit(function), *arrays)
        return amount / min(seconds(lambda: run().block_until_ready()) for _ in range(12))

    multiply, size = functools.partial(product, "TI,OI->TO"), 2048
    peaks = {
        f"{precision}_speed": rate(2 * size**3, multiply, *jnp.ones((2, size, size), precision))
        for precision in ("float32", "bfloat16", "int8")
    }
    peaks["bandwidth"] = rate(2**30, jnp.sum, jnp.ones(2**28))
    print("Peaks:", ", ".join(f"{name} {peak / 1e9:,.0f} G/s" for name, peak in peaks.items()))
    return replace(CHIPS["v5e"], name="this machine", **peaks)
