"""`jax-pruner plan`."""

import json
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from jax_pruner.cli import options

if TYPE_CHECKING:
    from jax_pruner.backbones import Backbone
    from jax_pruner.backbones.planning import Plan


def run(
    backbone: Annotated[str, typer.Option(help="A Hugging Face name or a folder.")],
    accelerator: Annotated[
        str | None, typer.Option(help="A TPU slice, such as v6e-16. Default: the devices here.")
    ] = None,
    precision: Annotated[
        Literal["float32", "bfloat16", "int8"], typer.Option(case_sensitive=False)
    ] = "bfloat16",
    layer: Annotated[int | None, typer.Option(help="The layer read. Default: the last.")] = None,
    length: Annotated[int, typer.Option(min=1, help="Tokens in a row.")] = 16_384,
    as_json: options.Json = False,
) -> None:
    """Work out a backbone's mesh, memory and speed from its config alone.

    Exits with 1 if it does not fit.
    """
    from jax_pruner import hosts
    from jax_pruner.backbones.accelerators import slice_named
    from jax_pruner.backbones.loading import describe
    from jax_pruner.backbones.placement import present_hardware
    from jax_pruner.backbones.planning import plan
    from jax_pruner.hub import ModelFiles

    if accelerator is None:
        hosts.start()
    hardware = present_hardware() if accelerator is None else slice_named(accelerator)
    outline = describe(ModelFiles.open(backbone), precision, layer)
    figures = _figures(outline, plan(outline, hardware, length))
    print(json.dumps(figures) if as_json else _table(figures))
    raise typer.Exit(0 if figures["fits"] else 1)


def _figures(backbone: "Backbone", plan: "Plan") -> dict[str, Any]:
    from jax_pruner.backbones.accelerators import CHIPS

    hardware, config = plan.hardware, backbone.config
    has_speed = plan.fits and hardware.chip in CHIPS.values()
    return {
        "model_type": config.model_type,
        "layers": backbone.depth,
        "precision": backbone.precision,
        "fp8_experts": config.fp8_experts and backbone.precision != "int8",
        "chip": hardware.chip.name,
        "chips": hardware.chips,
        "hosts": hardware.hosts,
        "mesh": plan.mesh,
        "mesh_spans_hosts": plan.spans_hosts,
        "length": plan.length,
        "bytes_per_chip": plan.memory._asdict() | {"total": sum(plan.memory)},
        "usable_bytes_per_chip": int(plan.usable),
        "fits": plan.fits,
        "estimated_tokens_per_second": int(float(f"{plan.tokens_per_second:.2g}"))
        if has_speed
        else None,
    }


def _table(figures: dict[str, Any]) -> str:
    memory = {name: f"{size / 2**30:7.2f} GiB" for name, size in figures["bytes_per_chip"].items()}
    storage = figures["precision"] + (", experts in FP8" if figures["fp8_experts"] else "")
    mesh = " x ".join(f"{axis} {size}" for axis, size in figures["mesh"].items())
    if figures["hosts"] > 1:
        mesh += ", across all hosts" if figures["mesh_spans_hosts"] else ", on each host"
    hosts = "1 host" if figures["hosts"] == 1 else f"{figures['hosts']} hosts"
    rows = {
        "Backbone": f"{figures['model_type']}, {figures['layers']} layers, {storage}",
        "Hardware": f"{figures['chips']} x {figures['chip']} on {hosts}",
        "Mesh": mesh,
        "Per chip": f"{memory['weights']} weights",
        " ": f"{memory['cache']} cache, for rows of {figures['length']:,} tokens",
        "  ": f"{memory['activations']} activations (an estimate)",
        "   ": f"{memory['total']} of {figures['usable_bytes_per_chip'] / 2**30:.2f} usable",
        "Fits": "yes" if figures["fits"] else "no: try more chips, a lower --layer or --precision",
    }
    if speed := figures["estimated_tokens_per_second"]:
        rows["Speed"] = f"at most {speed:,} tokens/s (a roofline estimate, not a measurement)"
    return "\n".join(f"{name:<10}{value}" for name, value in rows.items())
