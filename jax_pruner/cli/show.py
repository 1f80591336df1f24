"""The terminal view of kept and dropped lines."""

import re

import typer

from jax_pruner.lines import split_lines
from jax_pruner.pruning.editor import Pruned

# Control characters in a trajectory must not reach the terminal as commands.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def show_lines(place: str, pruned: Pruned, stderr: bool) -> None:
    """Kept lines are marked `+` and dropped ones `-`, so the view also works without colour."""
    typer.secho(f"\n{printable(place)}", underline=True, err=stderr)
    for index, result in pruned.outputs.items():
        output = pruned.trajectory.messages[index]
        call = printable(" ".join(str(output.call or "tool output").split())[:100])
        if result.kept.all():
            typer.secho(f"\n{call}\n  left whole: {result.tokens_before:,} tokens", err=stderr)
            continue
        typer.secho(f"\n{call}", bold=True, err=stderr)
        typer.echo(
            f"  kept {result.kept.sum():,} of {len(result.kept):,} lines: "
            f"{result.tokens_before:,} -> {result.tokens_after:,} tokens",
            err=stderr,
        )
        for line, kept in zip(split_lines(output.text), result.kept.tolist(), strict=True):
            marked = f"{'+' if kept else '-'} {printable(line)}"
            typer.secho(marked, fg="green" if kept else None, dim=not kept, err=stderr)


def printable(line: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], line.rstrip("\r\n"))
