"""Wall time and peak memory of a whole process."""

import os
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

JAX_PRUNER = (sys.executable, "-m", "jax_pruner")


class Measured(NamedTuple):
    seconds: float
    peak_mb: float  # At least the caller's own, which a child inherits: keep the caller small.
    stdout: bytes


def measure(*command: object) -> Measured:
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        for file in (out, log):
            file.seek(0)
        if status:
            sys.exit(log.read().decode())
        unit = 1 if sys.platform == "darwin" else 1024
        return Measured(seconds, usage.ru_maxrss * unit / 1e6, out.read())
