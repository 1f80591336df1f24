"""Runs `jax-pruner` with small shards, and can signal itself at an exact point.

python -m tests.training.staged_run [SIGNAL@FUNCTION@CALL] ARGUMENTS...
"""

import itertools
import os
import pkgutil
import signal
import sys

from jax_pruner import cli
from jax_pruner.training import extraction

SHARD_CHARS = 17_000


def signal_before(name, target, call):
    owner, _, attribute = target.rpartition(".")
    owner, calls = pkgutil.resolve_name(owner), itertools.count(1)
    original = getattr(owner, attribute)

    def wrapper(*arguments, **keywords):
        if next(calls) == int(call):
            os.kill(os.getpid(), signal.Signals[name])
        return original(*arguments, **keywords)

    setattr(owner, attribute, wrapper)


if __name__ == "__main__":
    extraction.SHARD_CHARS = SHARD_CHARS
    if "@" in sys.argv[1]:
        point = sys.argv.pop(1).split("@")
        if os.environ.get("JAX_PRUNER_HOST", "1") == "1":  # Of several hosts, only the second.
            signal_before(*point)
    cli.main()
