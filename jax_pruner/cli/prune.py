"""`jax-pruner prune`."""

import json
import os
import sys
import time
from typing import TYPE_CHECKING, Annotated

import typer

from jax_pruner.cli import options
from jax_pruner.errors import PrunerError

if TYPE_CHECKING:
    from jax_pruner.pruning.pruner import Pruner
    from jax_pruner.pruning.statistics import Statistics


def run(
    inputs: Annotated[
        list[str] | None,
        typer.Argument(metavar="IN...", help="JSON or JSONL, gzipped or not. Default: stdin."),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", help="A file, or a folder for several. Default: stdout."),
    ] = None,
    head: options.Head = None,
    backbone: options.BackboneCopy = None,
    threshold: options.Threshold = 0.5,
    precision: options.Precision = None,
    show: Annotated[bool, typer.Option("--show", help="Print kept and dropped lines.")] = False,
    as_json: options.Json = False,
) -> None:
    """Shorten the tool outputs in agent trajectories.

    Exits with 1 if broken rows were passed through unchanged, and with 2 on any other error.
    """
    from jax_pruner.trajectories.files import PIPE, pair_with_outputs

    started = time.perf_counter()
    if not inputs and sys.stdin.isatty():
        raise PrunerError("name a file to prune, or pipe one in")
    pairs = pair_with_outputs(inputs or [PIPE], output or (os.devnull if show else PIPE))

    from jax_pruner import Policy, Pruner, hosts

    hosts.start()
    policy = Policy(threshold)
    pruner = Pruner.from_pretrained(head, backbone=backbone, precision=precision, policy=policy)
    for source, target in pairs:
        _prune_file(pruner, source, target, show)

    pipeline, seconds = pruner.reader.pipeline, time.perf_counter() - started
    if as_json:
        work = {"tokens_prefilled": pipeline.tokens_prefilled, "padding": pipeline.padding_tokens}
        figures = pruner.statistics.as_dict() | work | {"seconds": round(seconds, 2)}
        print(json.dumps(figures), file=sys.stderr if pairs[0][1] == PIPE else sys.stdout)
    else:
        print(_summary(pruner.statistics, seconds), file=sys.stderr)
    raise typer.Exit(1 if pruner.statistics.broken_rows else 0)


def _prune_file(pruner: "Pruner", source: str, target: str, show: bool) -> None:
    from jax_pruner.cli.show import show_lines
    from jax_pruner.progress import progress_bar
    from jax_pruner.pruning.job import prune_rows
    from jax_pruner.trajectories.files import PIPE, open_output, read_rows, size_of

    pipeline, earlier = pruner.reader.pipeline, pruner.statistics.trajectories
    with progress_bar("prune", size_of(source), "B") as bar, open_output(target) as stream:

        def count_tokens() -> None:
            bar.set_postfix_str(f"{pipeline.tokens_prefilled:,} tokens read", refresh=False)
            bar.update(0)

        pipeline.on_batch = count_tokens
        for row, pruned in prune_rows(pruner, read_rows(source), stream):
            bar.update(row.offset - bar.n)
            if row.error:
                bar.write(f"not pruned: {row.error}", file=sys.stderr)
            if show and pruned and row.trajectory:
                bar.clear()
                show_lines(row.trajectory, pruned, stderr=target == PIPE)
        if pruner.statistics.trajectories == earlier:
            raise PrunerError(f"{'standard input' if source == PIPE else source} has no trajectory")


def _summary(counts: "Statistics", seconds: float) -> str:
    def change(before: int, after: int) -> str:
        return f"{before:,} -> {after:,} tokens ({1 - after / before if before else 0:.1%} removed)"

    notes = {
        "Already pruned, and left as they were": counts.already_pruned,
        "Warning: outputs left whole because their scores were not finite": (
            counts.outputs_with_bad_scores
        ),
        "Broken rows, passed through unchanged": counts.broken_rows,
    }
    noun = "trajectory" if counts.trajectories == 1 else "trajectories"
    lines = [
        f"Shortened {counts.outputs_shortened:,} of {counts.outputs:,} tool outputs "
        f"in {counts.trajectories:,} {noun}, in {seconds:.1f} s",
        f"Tool output: {change(counts.tool_tokens_before, counts.tool_tokens_after)}",
        f"All text:    {change(counts.tokens_before, counts.tokens_after)}",
        *(f"{note}: {count:,}" for note, count in notes.items() if count),
    ]
    return "\n".join(lines)
