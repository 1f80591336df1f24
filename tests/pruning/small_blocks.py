"""`jax-pruner` with small blocks. KILL_AT="module:function:n" kills it at that call, from 1."""

import itertools
import os
import pkgutil
import signal

from jax_pruner import cli
from jax_pruner.pruning import blocks

BLOCK_CHARS = 12_000


def kill_at(owner, name, fatal_call):
    owner, calls = pkgutil.resolve_name(owner), itertools.count(1)
    function = getattr(owner, name)

    def doomed(*arguments):
        if next(calls) == int(fatal_call):
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*arguments)

    setattr(owner, name, doomed)


if __name__ == "__main__":
    blocks.BLOCK_CHARS = BLOCK_CHARS
    if place := os.environ.get("KILL_AT"):
        kill_at(*place.split(":"))
    cli.main()
