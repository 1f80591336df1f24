"""Prefill speed on one GPU, with random weights at the real models' shapes, against transformers.

python benchmarks/backbones_gpu.py [MODEL ...]

It needs 80 GB of GPU memory for all the models, and downloads nothing. Both libraries get the same
weights, so the last column also checks the kernels at their real sizes.
"""

import contextlib
import functools
import os
import statistics
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.45")  # PyTorch needs the rest.

import jax
import jax.numpy as jnp
import numpy as np
import torch
import transformers
from backbones_checkpoints import REAL_CONFIGS
from measuring import seconds

from jax_pruner.backbones import Backbone, fp8, read_config
from jax_pruner.backbones.config import AttentionConfig, ExpertsConfig
from jax_pruner.backbones.kernels.numerics import product, quantise
from jax_pruner.backbones.sharding import weights_of
from jax_pruner.backbones.tensors import sources

Shape = tuple[int, int]  # Rows, and tokens in each.

_LARGE = [(4, 2048), (1, 16_384)]
# For each model, the precisions and batches to time. `fp8` is bfloat16 with FP8 experts.
CASES: dict[str, tuple[list[str], list[Shape]]] = {
    "SmolLM2-135M": (["bfloat16", "int8"], [(1, 2048), (8, 2048), (32, 2048)]),
    "Qwen3-0.6B": (["bfloat16", "int8"], _LARGE),
    "Qwen3-Coder-30B-A3B": (["bfloat16", "int8"], _LARGE),
    "Qwen3-Coder-Next": (["bfloat16", "int8"], _LARGE),
    "MiMo-V2-Flash": (["fp8", "int8"], _LARGE),
}


class Run(NamedTuple):
    tokens_per_second: float
    states: np.ndarray  # Of every 16th token.


def tokens(shape: Shape) -> np.ndarray:
    return np.random.default_rng(0).integers(32_000, size=shape, dtype=np.int32)


def median_seconds(work: Callable[[], object]) -> float:
    work()
    return statistics.median(seconds(work) for _ in range(7))


def outline(model: str, precision: str) -> Backbone:
    config = replace(read_config(REAL_CONFIGS[model]), fp8_experts=precision == "fp8")
    dtype: Any = precision.replace("fp8", "bfloat16")
    return Backbone(config, dtype, config.num_layers, platform="gpu")


def compile_prefill(model: str, precision: str, shape: Shape) -> Any:
    return jax.jit(Backbone.__call__).lower(outline(model, precision), tokens(shape)).compile()


def weight_scale(inputs: int) -> float:
    """A power of two near inputs ** -0.5, so that scaling by it rounds nothing."""
    return 2.0 ** -(inputs.bit_length() // 2)


@torch.no_grad()
def random_peer(model: str, device: str = "cuda") -> torch.nn.Module:
    """transformers' model in bfloat16, with weights that FP8 can hold exactly."""
    config = transformers.AutoConfig.for_model(**REAL_CONFIGS[model])
    with torch.device(device):
        peer = transformers.AutoModel.from_config(config, dtype=torch.bfloat16).eval()
    torch.manual_seed(0)
    for name, weight in peer.named_parameters():
        if weight.ndim > 1:
            scale = 1 if "embed_tokens" in name else weight_scale(weight.shape[-1])
            weight.copy_(weight.normal_().to(torch.float8_e4m3fn)).mul_(scale)
    return peer


def filled(backbone: Backbone, peer: torch.nn.Module) -> Backbone:
    """Gives a backbone the peer's weights, without leaving the device."""
    state = {n.replace(".sinks", ".attention_sink_bias"): x for n, x in peer.state_dict().items()}

    def tensor(name: str) -> jax.Array:
        """transformers stacks a layer's experts, and joins their gate and up projections."""
        module, is_expert, rest = name.partition(".experts.0.")
        if not is_expert:
            found = state[name]
        elif rest.startswith("down"):
            found = state[f"{module}.experts.down_proj"]
        else:
            found = state[f"{module}.experts.gate_up_proj"].chunk(2, dim=1)[rest.startswith("up")]
        return jnp.from_dlpack(found.contiguous())

    for source in sources(backbone):
        names = source.names.reshape(len(source.names), -1)[:, 0] if source.names.ndim else None
        names = [source.names.item()] if names is None else names
        shapes = [x and x.get_value() for x in (source.weight, source.scale)]
        arrays = jax.block_until_ready(_stored(list(map(tensor, names)), *shapes))
        for parameter, array in zip((source.weight, source.scale), arrays, strict=True):
            if parameter is not None:
                parameter.set_value(array)
    return backbone


@functools.partial(jax.jit, static_argnums=(1, 2))
def _stored(layers: list[jax.Array], weight: Any, scale: Any) -> tuple[jax.Array, Any]:
    """Stacks a weight's layers, and converts them as the loader would."""

    def convert(x: jax.Array) -> tuple[jax.Array, Any]:
        x, unit = x.astype(jnp.float32), weight_scale(x.shape[-1])
        if weight.dtype == jnp.int8:
            return quantise(x, jnp.abs(x).max(axis=-1, keepdims=True))
        if weight.dtype == jnp.uint8:
            return (x / unit).astype(fp8.DTYPE).view(jnp.uint8), jnp.full(scale.shape[1:], unit)
        return x.astype(weight.dtype), None

    values, scales = jax.vmap(convert)(jnp.stack(layers))
    return values.reshape(weight.shape), scale and scales.reshape(scale.shape)


@torch.inference_mode()
def run_peer(peer: Any, shape: Shape) -> Run | None:
    """Returns None if it runs out of memory."""
    ids = torch.as_tensor(tokens(shape), device=peer.device)

    def states() -> torch.Tensor:
        return peer(ids, use_cache=False).last_hidden_state

    with contextlib.suppress(torch.OutOfMemoryError):
        taken = median_seconds(lambda: states()[0, 0, 0].item())
        return Run(ids.numel() / taken, states()[:, ::16].float().cpu().numpy())
    return None


def run_ours(program: Any, backbone: Backbone, shape: Shape) -> Run:
    ids = jnp.asarray(tokens(shape))
    taken = median_seconds(lambda: program(backbone, ids).block_until_ready())
    first, second = (np.asarray(program(backbone, ids)) for _ in range(2))
    assert first.tobytes() == second.tobytes(), "two runs gave different states"
    return Run(ids.size / taken, first[:, ::16])


def operations_per_token(backbone: Backbone, length: int) -> float:
    """Counts the projections, the active experts, causal attention and the plain delta rule."""
    layers, total = backbone.config.layers, 0.0
    experts = [layer.mlp for layer in layers if isinstance(layer.mlp, ExpertsConfig)]
    for path, weight in weights_of(backbone.layers).items():
        if path.endswith(".weight") and len(weight.shape) > 2:
            share = experts[0].active / experts[0].count if ".experts." in path else 1
            total += 2 * share * np.prod(weight.shape)
    for mixer in (layer.mixer for layer in layers):
        if isinstance(mixer, AttentionConfig):
            keys = min(length / 2, mixer.window or length)
            total += 2 * mixer.heads * keys * (mixer.key_size + mixer.value_size)
        else:
            total += 6 * mixer.heads * mixer.key_size * mixer.value_size
    return total


def peak(size: int = 8192) -> float:
    """Operations a second in large bfloat16 products of random numbers."""
    a, b = jax.random.normal(jax.random.key(0), (2, size, size), jnp.bfloat16)
    multiply = jax.jit(functools.partial(product, "TI,OI->TO"))
    taken = median_seconds(lambda: jax.block_until_ready([multiply(a, b) for _ in range(10)]))
    return 10 * 2 * size**3 / taken


def table_rows(model: str, programs: dict[Any, Any], best: float) -> Iterator[str]:
    (precisions, shapes), peer = CASES[model], random_peer(model)
    theirs = {shape: run_peer(peer, shape) for shape in shapes}
    for precision in precisions:
        torch.cuda.empty_cache()
        backbone = filled(outline(model, precision), peer)
        for shape, other in theirs.items():
            own = run_ours(programs[model, precision, shape], backbone, shape)
            share = own.tokens_per_second * operations_per_token(backbone, shape[1]) / best
            cells = [model, f"{shape[0]} x {shape[1]:,}", precision]
            cells += [f"{own.tokens_per_second:,.0f}", f"{share:.0%}"]
            yield "| " + " | ".join(cells + comparison(own, other)) + " |"
        del backbone


def comparison(own: Run, other: Run | None) -> list[str]:
    if other is None:
        return ["out of memory", "", ""]
    a, b = (run.states / np.linalg.norm(run.states, axis=-1)[..., None] for run in (own, other))
    ratio, cosine = own.tokens_per_second / other.tokens_per_second, np.median((a * b).sum(-1))
    return [f"{other.tokens_per_second:,.0f}", f"{ratio:.1f}x", f"{cosine:.4f}"]


def main(models: list[str]) -> None:
    if unknown := set(models) - CASES.keys():
        sys.exit(f"{', '.join(unknown)}: the models are {', '.join(CASES)}")
    if jax.default_backend() != "gpu":
        sys.exit("JAX sees no GPU")
    cases = [(m, p, shape) for m in models for p in CASES[m][0] for shape in CASES[m][1]]
    with ThreadPoolExecutor() as pool:
        compiled = pool.map(lambda case: compile_prefill(*case), cases)
        programs = dict(zip(cases, compiled, strict=True))
    best = peak()
    versions = (f"{module.__name__} {module.__version__}" for module in (jax, torch, transformers))
    print(f"{jax.devices()[0].device_kind}, {best / 1e12:.0f} TFLOP/s at peak;", *versions)
    print("| Model | Batch | Precision | Tokens/s | Of peak | transformers | Speed-up | Cosine |")
    for model in models:
        for row in table_rows(model, programs, best):
            print(row, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(CASES))
