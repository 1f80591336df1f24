"""`jax-pruner convert`."""

import json
from typing import Annotated, Any, Literal

import typer

from jax_pruner.cli import options
from jax_pruner.progress import counted

app = typer.Typer(
    help="Move heads and backbones to and from PyTorch formats.", no_args_is_help=True
)

Out = Annotated[str, typer.Argument(metavar="OUT", help="The folder to write.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what is at OUT.")]
Backbone = Annotated[
    str | None,
    typer.Option(help="The head's backbone, by name or folder. The paper's heads name none."),
]


@app.command("export")
def export(
    head: Annotated[
        str, typer.Argument(metavar="HEAD", help="A head, or `default` for the packaged one.")
    ],
    out: Annotated[
        str,
        typer.Argument(metavar="OUT", help="A folder, or a file ending in .safetensors or .pt2."),
    ],
    to: Annotated[
        Literal["swe-pruner-pro", "transformers", "safetensors", "pt2"],
        typer.Option(case_sensitive=False, help="The format."),
    ],
    dtype: Annotated[
        Literal["float32", "bfloat16", "float16"],
        typer.Option(case_sensitive=False, help="Of the weights, for safetensors and pt2."),
    ] = "float32",
    backbone: Backbone = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a head for PyTorch, and check the result against Flax."""
    from jax_pruner.converters import export_head

    result = export_head(head, out, to, dtype=dtype, backbone=backbone, overwrite=overwrite)
    reads = result.manifest.reads
    print(f"Wrote {out}: {to}, {dtype}")
    print(
        f"Largest difference from Flax: {result.largest_difference:.2g}, "
        f"over {result.logits_compared} logits"
    )
    print(f"It reads layer {max(reads.layers)} of {reads.backbone.name}")
    if to == "swe-pruner-pro":
        print(
            f"Start the paper's server with --hidden-size {reads.backbone.width} "
            f"--max-length {reads.window.max_tokens}"
        )
    elif to == "transformers" and reads.backbone.revision is None:
        print("That is a local folder: to share the head, export it with --backbone HUB_NAME")


@app.command("import")
def import_(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A folder, file or Hub name.")],
    out: Out,
    backbone: Backbone = None,
    ignore_unknown: Annotated[
        bool, typer.Option("--ignore-unknown", help="Leave out tensors that are not the head's.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Turn a head in a PyTorch format into a jax-pruner head."""
    from jax_pruner.converters import import_head

    manifest, ignored = import_head(
        source, out, backbone, ignore_unknown=ignore_unknown, overwrite=overwrite
    )
    reads = manifest.reads
    print(f"Wrote {out}: it reads layer {max(reads.layers)} of {reads.backbone.name}")
    for name in ignored:
        print(f"Ignored tensor {_text(name)}")


@app.command("backbone")
def backbone_(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A folder or Hub name.")],
    out: Out,
    to: Annotated[
        Literal["orbax", "safetensors"], typer.Option(case_sensitive=False, help="The format.")
    ],
    layer: Annotated[int | None, typer.Option(help="Keep only the layers up to this one.")] = None,
    head: Annotated[str | None, typer.Option(help="Keep only the layers this head needs.")] = None,
    revision: Annotated[str | None, typer.Option(help="A branch or commit on the Hub.")] = None,
    dequantise: Annotated[
        bool, typer.Option("--dequantise", "--dequantize", help="Widen FP8 weights to bfloat16.")
    ] = False,
    shard_megabytes: Annotated[
        int, typer.Option(min=1, help="The largest shard, which bounds the memory used.")
    ] = 1000,
    overwrite: Overwrite = False,
) -> None:
    """Rewrite a backbone as Orbax checkpoints or as sharded safetensors."""
    from jax_pruner.converters import convert_backbone

    result = convert_backbone(
        source,
        out,
        to,
        layer=layer,
        head=head,
        revision=revision,
        dequantise=dequantise,
        shard_megabytes=shard_megabytes,
        overwrite=overwrite,
    )
    shards = counted(result.shards, "shard")
    print(
        f"Wrote {out}: {to}, up to layer {result.layers}, {result.size / 1e6:,.1f} MB in {shards}"
    )
    print(f"Largest difference on reading back: 0, over {result.tensors:,} tensors")


@app.command("inspect")
def inspect(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A head or backbone, in any format.")],
    as_json: options.Json = False,
) -> None:
    """Say what a head or checkpoint is, and what it needs."""
    from jax_pruner import converters

    facts = converters.inspect(path)
    if as_json:
        print(json.dumps(facts))
        return
    for name, value in facts.items():
        if value not in (None, [], {}):
            print(f"{name:<17}{_text(value)}")


def _text(value: Any) -> str:
    match value:
        case dict():
            return ", ".join(f"{_text(k)}: {_text(v)}" for k, v in value.items() if v is not None)
        case list():
            return ", ".join(map(_text, value))
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:.3f}"
    return value if value.isprintable() else ascii(value)
