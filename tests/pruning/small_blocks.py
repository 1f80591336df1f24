"""`jax-pruner` with small blocks.

KILL_AT="module:function:n" kills it at that call, from 1. IN_STEP=1 makes hosts share a backbone.
"""

import itertools
import os
import pkgutil
import signal

import jax

from jax_pruner import cli
from jax_pruner.backbones import loading, placement
from jax_pruner.scoring import pruner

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
    pruner.BLOCK_CHARS = BLOCK_CHARS
    if place := os.environ.get("KILL_AT"):
        kill_at(*place.split(":"))
    if os.environ.get("IN_STEP"):
        shape = {"data": 2, "expert": 1, "tensor": 1}
        loading.choose_mesh = lambda *_: placement.make_mesh(shape, jax.devices())
    cli.main()
