"""What a `prune` job shows in a terminal: progress, warnings, and the lines that it drops."""

import itertools
import re
import sys
from collections.abc import Iterable

import typer

from jax_pruner.lines import split_lines
from jax_pruner.policy.reasons import Reason
from jax_pruner.policy.results import PrunedTrajectory
from jax_pruner.progress import progress_bar
from jax_pruner.trajectories import paths
from jax_pruner.trajectories.files import Row

# Control characters in a trajectory must not reach the terminal as commands.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class FileProgress:
    """A bar over the bytes of some input files."""

    def __init__(self, sources: Iterable[str]) -> None:
        sizes = {source: paths.size_of(source) for source in sources}
        starts = itertools.accumulate(sizes.values(), initial=0)
        self._starts = dict(zip(sizes, starts, strict=False))
        self.bar = progress_bar("prune", sum(sizes.values()) or None, "B")

    def reach(self, path: str, row: Row) -> None:
        self.bar.update(self._starts[path] + row.offset - self.bar.n)

    def note(self, text: str) -> None:
        self.bar.set_postfix_str(text, refresh=False)
        self.bar.update(0)

    def warn(self, message: str) -> None:
        self.make_room()
        print(printable(message), file=sys.stderr)

    def make_room(self) -> None:
        if sys.stderr.isatty():
            self.bar.clear()


def show_lines(place: str, pruned: PrunedTrajectory, stderr: bool) -> None:
    """Kept lines are marked `+` and dropped ones `-`, so the view also works without colour."""
    typer.secho(f"\n{printable(place)}", underline=True, err=stderr)
    for index, result in pruned.outputs.items():
        output = pruned.trajectory.messages[index]
        call = printable(" ".join(str(output.call or "tool output").split())[:100])
        if result.kept.all():
            why = ", ".join(_name(reason) for reason in dict.fromkeys(result.reasons.tolist()))
            said = f"left whole{f' ({why})' * bool(why)}: {result.tokens_before:,} tokens"
            typer.secho(f"\n{call}\n  {said}", err=stderr)
            continue
        typer.secho(f"\n{call}", bold=True, err=stderr)
        typer.echo(
            f"  kept {result.kept.sum():,} of {len(result.kept):,} lines: "
            f"{result.tokens_before:,} -> {result.tokens_after:,} tokens",
            err=stderr,
        )
        earlier = 0
        for line, reason in zip(split_lines(output.text), result.reasons.tolist(), strict=True):
            # Lines are kept for their scores, unless a tag says otherwise.
            if reason and reason != (earlier or Reason.SCORE):
                typer.secho(f"  [{_name(reason)}]", fg="cyan", err=stderr)
            marked, earlier = f"{'+' if reason else '-'} {printable(line)}", reason
            typer.secho(marked, fg="green" if reason else None, dim=not reason, err=stderr)


def _name(reason: int) -> str:
    return Reason(reason).name.lower().replace("_", " ")


def printable(line: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], line.rstrip("\r\n"))
