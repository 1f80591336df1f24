"""`jax-pruner extract`."""

import sys
from typing import Annotated

import typer

from jax_pruner.cli import options
from jax_pruner.errors import PrunerError


def run(
    inputs: options.Labelled,
    output: Annotated[str, typer.Option("--output", "-o", help="A folder or bucket path.")],
    config: options.Config = None,
    backbone: Annotated[str | None, typer.Option(help="A Hugging Face name or a folder.")] = None,
    layer: Annotated[
        list[int] | None,
        typer.Option(help="From 1; repeat for several; 0 for none. Default: 57% of the way up."),
    ] = None,
    precision: options.Precision = None,
) -> None:
    """Store the hidden states of labelled outputs. A rerun does only what is missing."""
    from jax_pruner.training.config import RunConfig

    if "-" in inputs:
        raise PrunerError("extract reads its input twice, so it needs files, not a pipe")
    settings = RunConfig.load(config, backbone=backbone, layers=layer or None, precision=precision)

    from jax_pruner import hosts
    from jax_pruner.training.extraction import extract

    hosts.start()
    outputs, spec = extract(inputs, output, settings)
    print(f"{output} holds {outputs:,} outputs at layers {list(spec.layers)}", file=sys.stderr)
