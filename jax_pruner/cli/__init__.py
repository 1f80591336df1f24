"""The `jax-pruner` command. Each command imports its libraries only when it runs."""

import atexit
import gc
import os
import signal
import sys

import typer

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

app = typer.Typer(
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
        app(prog_name="jax-pruner")
    except (PrunerError, ImportError) as error:  # Such as fsspec's for a bucket's library.
        _fail(str(error))
    except OSError as error:
        named = error.filename is not None and error.strerror
        _fail(f"{os.fsdecode(error.filename)}: {error.strerror}" if named else str(error))


def _skip_last_collections() -> None:
    """They take half a second over JAX's objects. Triton, which PyTorch loads, needs them."""
    if "triton" not in sys.modules:
        gc.freeze()


def _fail(message: str) -> None:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)
