"""`jax-pruner restore`."""

import sys
from typing import Annotated

import typer

from jax_pruner.cli import options, prune
from jax_pruner.progress import counted


def run(
    sidecar: Annotated[str, typer.Option(help="The file that prune --sidecar wrote.")],
    inputs: Annotated[
        list[str] | None,
        typer.Argument(metavar="PRUNED...", help="Files, folders or globs. Default: stdin."),
    ] = None,
    output: prune.Output = None,
) -> None:
    """Give back the originals of pruned files."""
    from jax_pruner.jobs.sidecar import restore
    from jax_pruner.trajectories.paths import PIPE, pair_with_outputs

    targets = pair_with_outputs(options.or_pipe(inputs), output or PIPE, reads=[sidecar])
    texts, files = restore(targets, sidecar), len(targets)
    print(f"Restored {counted(texts, 'text')} in {counted(files, 'file')}", file=sys.stderr)
