"""The `jax-pruner` command. Each command imports its libraries only when it runs."""

import atexit
import gc
import os
import re
import signal
import sys
import warnings
from typing import Any

import typer
import typer.core

from jax_pruner.cli import (
    convert,
    evaluate,
    extract,
    label,
    plan,
    probe,
    prune,
    restore,
    serve,
    train,
)
from jax_pruner.errors import PrunerError

_DAMAGED_PROGRAM = re.compile(r"Error reading persistent compilation cache entry for '(\w+)'")


class _Commands(typer.core.TyperGroup):
    def invoke(self, context: Any) -> Any:
        """Typer would turn a closed pipe into status 1, which here means that rows were broken."""
        try:
            try:
                return super().invoke(context)
            finally:
                sys.stdout.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # For the last flush.
            print("stopped: the pipe's reader closed it before the end", file=sys.stderr)
            sys.exit(141)


app = typer.Typer(
    cls=_Commands,
    help="Prune coding agents' tool output with a small head on a frozen language model.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("prune")(prune.run)
app.command("restore")(restore.run)
app.command("serve")(serve.run)
app.command("label")(label.run)
app.command("eval")(evaluate.run)
app.command("extract")(extract.run)
app.command("train")(train.run)
app.command("probe")(probe.run)
app.command("plan")(plan.run)
app.add_typer(convert.app, name="convert")


def main() -> None:
    atexit.register(_skip_last_collections)
    # An exception unwinds, so unfinished files are removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(prog_name="jax-pruner")
    except (PrunerError, ImportError) as error:  # Such as fsspec's for a bucket's library.
        _fail(str(error))
    except OSError as error:
        named = error.filename is not None and error.strerror
        _fail(f"{os.fsdecode(error.filename)}: {error.strerror}" if named else str(error))


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    """JAX never replaces a damaged program in its cache, and would warn of it on every run."""
    if damaged := _DAMAGED_PROGRAM.match(str(message)):
        from jax_pruner.hosts import forget_compiled

        message = forget_compiled(damaged[1])
    print(f"warning: {message}", file=sys.stderr)


def _skip_last_collections() -> None:
    """Collecting JAX's objects at exit takes half a second. Only Triton needs it to be done."""
    if "triton" not in sys.modules:
        gc.freeze()


def _fail(message: str) -> None:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)
