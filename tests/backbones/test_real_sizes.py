"""The 80B and 309B backbones, with abstract weights."""

import dataclasses
import math
import re

import jax
import pytest
import torch
import transformers
from jax.sharding import AbstractDevice, AbstractMesh, AxisType, NamedSharding

from jax_pruner.backbones import Backbone, read_config, sharding
from jax_pruner.backbones.accelerators import slice_named
from jax_pruner.backbones.planning import plan
from jax_pruner.backbones.tensors import tensor_shapes
from tests.backbones.real import MIMO_V2_FLASH, QWEN3_CODER_NEXT

CONFIGS = {"next": QWEN3_CODER_NEXT, "mimo": MIMO_V2_FLASH}


def on_disk(state):
    """transformers stacks experts and renames sinks in memory."""
    for name, tensor in state.items():
        name, shape = name.removeprefix("model."), tuple(tensor.shape)
        module, _, leaf = name.rpartition(".")
        if module.endswith(".experts"):
            parts = ["gate_proj", "up_proj"] if leaf == "gate_up_proj" else [leaf]
            for expert in range(shape[0]):
                for part in parts:
                    yield f"{module}.{expert}.{part}.weight", (shape[1] // len(parts), shape[2])
        elif module != "lm_head":
            yield name.replace(".sinks", ".attention_sink_bias"), shape


@pytest.mark.parametrize(
    ("name", "parameters", "router_biases"),
    [("next", 79_674_391_296, 0), ("mimo", 308_778_768_832, 47 * 256)],
)
def test_tensors_are_those_of_the_real_model(name, parameters, router_biases):
    config = read_config(CONFIGS[name])
    shapes = tensor_shapes(Backbone(config, "bfloat16", 48))
    theirs = transformers.AutoConfig.for_model(**CONFIGS[name])
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(theirs)
    assert shapes == dict(on_disk(model.state_dict()))
    lm_head = config.vocab_size * config.width
    assert sum(map(math.prod, shapes.values())) + lm_head == parameters + router_biases
    assert read_config(theirs.to_dict()) == config


def lowered(outline, shape, device, platform, length):
    axes = sharding.MESH_AXES
    sizes = tuple(shape[axis] for axis in axes)
    mesh = AbstractMesh(sizes, axes, (AxisType.Auto,) * 3, abstract_device=device)
    backbone = Backbone(outline.config, outline.precision, outline.depth, mesh, device.platform)
    for weight in sharding.weights_of(backbone).values():
        where = NamedSharding(mesh, sharding.partition(*sharding.axes_of(weight)))
        weight.set_value(jax.ShapeDtypeStruct(weight.shape, weight.dtype, sharding=where))
    ids = jax.ShapeDtypeStruct((backbone.parallel_rows, length), "int32")
    read = jax.jit(lambda backbone, ids, segments: backbone.read(ids, segments, [backbone.depth]))
    with jax.sharding.use_abstract_mesh(mesh):
        return read.trace(backbone, ids, ids).lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize(
    ("name", "precision", "accelerator", "kernels"),
    [
        ("next", "bfloat16", "v5e-16", {"splash", "delta_rule", "megablox"}),
        ("next", "float32", "v5p-8", {"splash", "delta_rule", "megablox"}),
        ("next", "int8", "v6e-8", {"splash", "delta_rule", "scaled"}),
        ("mimo", "bfloat16", "v5e-32", {"splash", "scaled"}),
        ("mimo", "int8", "v5p-16", {"splash", "scaled"}),
        ("mimo", "bfloat16", "v6e-16", {"splash", "scaled"}),
    ],
)
def test_prefill_lowers_for_tpu_with_its_kernels(name, precision, accelerator, kernels):
    outline, hardware = (
        Backbone(read_config(CONFIGS[name]), precision, 48),
        slice_named(accelerator),
    )
    chosen = plan(outline, hardware)
    assert chosen.fits
    cores = 2 if hardware.chip.name == "v5p" else 1
    device = AbstractDevice(device_kind=hardware.chip.device_kind, num_cores=cores, platform="tpu")
    text = lowered(outline, chosen.mesh, device, "tpu", 16_384)
    names = re.findall(r'@tpu_custom_call.*kernel_name = "(splash|delta_rule|scaled|kernel)', text)
    assert {found.replace("kernel", "megablox") for found in names} == kernels


@pytest.mark.parametrize(
    ("name", "precision", "kernels"),
    [
        ("next", "int8", {"flash_attention", "grouped_product", "prepare_blocks", "carry_state"}),
        ("mimo", "bfloat16", {"flash_attention", "grouped_product"}),
    ],
)
def test_gpu_kernels_compile_and_fit_a_small_gpu(name, precision, kernels, monkeypatch):
    """Compute capability 8.6 has no FP8, and the least shared memory of the supported GPUs."""
    compiled = pytest.importorskip("tests.backbones.without_gpu").compile_only(monkeypatch, 86)
    outline = Backbone(read_config(CONFIGS[name]), precision, 48)
    device = AbstractDevice(device_kind="NVIDIA A10", num_cores=None, platform="gpu")
    lowered(outline, {"data": 1, "expert": 4, "tensor": 2}, device, "cuda", 16_384)
    assert {kernel.name for kernel in compiled} == kernels
    assert max(kernel.metadata.shared for kernel in compiled) <= 99 * 1024


@pytest.mark.parametrize("name", CONFIGS)
def test_activations_do_not_grow_with_a_row(name):
    """By the CPU compiler's own count, at real widths: only caches and results may grow."""
    config = read_config(CONFIGS[name])
    layers = (config.layers[0], config.layers[3])
    backbone = Backbone(dataclasses.replace(config, layers=layers), "int8", 2)

    def scratch(length):
        ids = jax.ShapeDtypeStruct((1, length), "int32")
        read = jax.jit(lambda backbone, ids: backbone.read(ids, ids, [2]))
        return read.lower(backbone, ids).compile().memory_analysis().temp_size_in_bytes

    per_token = (scratch(65_536) - scratch(16_384)) / (65_536 - 16_384)
    assert per_token < 3 * 4 * config.width
