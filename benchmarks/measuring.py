"""Wall time of a call, and wall time and peak memory of a whole process."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT))  # Some benchmarks use the tests' mock servers and reference code.
JAX_PRUNER = (sys.executable, "-m", "jax_pruner")


class Measured(NamedTuple):
    seconds: float
    peak_mb: float  # At least the caller's own, which a child inherits: keep the caller small.
    stdout: bytes


class Result(NamedTuple):
    """A row of the table that `targets.py` prints."""

    work: str
    against: str
    target: str
    measured: str


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def in_turns[Key](timers: Mapping[Key, Callable[[], float]], rounds: int) -> dict[Key, float]:
    """Each one's least time. They take turns, so that a machine's slow spells fall on all."""
    times = [[timer() for timer in timers.values()] for _ in range(rounds)]
    return dict(zip(timers, map(min, zip(*times, strict=True)), strict=True))


def measure(*command: object) -> Measured:
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        taken = time.perf_counter() - started
        for file in (out, log):
            file.seek(0)
        if status:
            sys.exit(log.read().decode())
        unit = 1 if sys.platform == "darwin" else 1024
        return Measured(taken, usage.ru_maxrss * unit / 1e6, out.read())
