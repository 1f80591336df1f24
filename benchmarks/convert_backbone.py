"""Time and peak memory of `jax-pruner convert backbone`, beside the libraries' own ways.

    python benchmarks/convert_backbone.py --layers 2 --layers 20

The model is a random Qwen3-MoE in bfloat16, with one shard of 110 MB and 200 tensors per layer.
"""

import json
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated

import ml_dtypes
import numpy as np
import safetensors.numpy
import typer
from measuring import JAX_PRUNER, measure

CONFIG = {
    "model_type": "qwen3_moe",
    "dtype": "bfloat16",
    "tie_word_embeddings": True,
    "vocab_size": 32768,
    "hidden_size": 1024,
    "intermediate_size": 1024,
    "num_attention_heads": 16,
    "num_key_value_heads": 16,
    "max_position_embeddings": 4096,
    "num_experts": 64,
    "num_experts_per_tok": 4,
    "moe_intermediate_size": 256,
}
WITH_ORBAX = """
import sys
from orbax.checkpoint import v1 as ocp
with ocp.Context(checkpoint_layout=ocp.options.CheckpointLayout.SAFETENSORS):
    tensors = ocp.load(sys.argv[1])
context = ocp.Context()
context.array.saving.use_compression = False
with context:
    ocp.save(sys.argv[2], tensors)
"""
WITH_TRANSFORMERS = """
import sys, transformers
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])
model.save_pretrained(sys.argv[2], max_shard_size="110MB")
"""


def save_model(folder: Path, layers: int) -> int:
    """Run in a process of its own, since children inherit their parent's peak memory."""
    from jax_pruner.backbones.loading import describe
    from jax_pruner.backbones.tensors import tensor_shapes
    from jax_pruner.hub import ModelFiles

    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(CONFIG | {"num_hidden_layers": layers}))
    shapes = tensor_shapes(describe(ModelFiles.open(folder), "bfloat16"))
    shards = {
        f"model.{name}": f"{name.split('.')[1] if 'layers' in name else 'rest'}.safetensors"
        for name in shapes
    }
    noise = np.random.default_rng(0).standard_normal(2**25, np.float32).astype(ml_dtypes.bfloat16)
    for shard in set(shards.values()):
        tensors = {
            f"model.{name}": noise[: np.prod(shape)].reshape(shape)
            for name, shape in shapes.items()
            if shards[f"model.{name}"] == shard
        }
        safetensors.numpy.save_file(tensors, folder / shard, {"format": "pt"})
    index = {"metadata": {}, "weight_map": shards}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return sum(path.stat().st_size for path in folder.iterdir())


def report(title: str, *command: object) -> None:
    seconds, peak_mb, _ = measure(*command)
    print(f"  {title:<44}{seconds:6.1f} s{peak_mb:8,.0f} MB", flush=True)


def main(layers: Annotated[list[int], typer.Option()], peers: bool = True) -> None:
    convert, python = (*JAX_PRUNER, "convert", "backbone"), (sys.executable, "-c")
    for depth in layers:
        with tempfile.TemporaryDirectory() as scratch:
            source, orbax, out = (Path(scratch, name) for name in ("source", "orbax", "out"))
            with ProcessPoolExecutor(1) as pool:
                size = pool.submit(save_model, source, depth).result()
            print(f"{depth} layers, {size / 1e6:,.0f} MB")
            report("safetensors to Orbax", *convert, source, orbax, "--to", "orbax")
            runs = {"Orbax to safetensors": (*convert, orbax, out, "--to", "safetensors")}
            if peers:
                runs["Orbax's own load and save"] = (*python, WITH_ORBAX, source, out)
                runs["transformers' own load and save"] = (*python, WITH_TRANSFORMERS, source, out)
            for title, arguments in runs.items():
                report(title, *arguments)
                shutil.rmtree(out)


if __name__ == "__main__":
    typer.run(main)
