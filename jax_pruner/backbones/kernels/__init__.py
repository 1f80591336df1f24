"""One function per operation, which picks the best implementation for the device.

Each operation is a folder with a `cpu`, `gpu` and `tpu` module. Only the one in use is imported,
so a CPU never pays for Pallas.
"""

import importlib
from types import ModuleType
from typing import Any


def implementation(operation: str, platform: str) -> ModuleType:
    return importlib.import_module(f"{operation}.{platform}")


def kernel_platform(device: Any) -> str:
    """The CPU's kernels are plain JAX, so they also serve devices that Pallas does not."""
    if device.platform == "gpu":
        major = str(getattr(device, "compute_capability", "")).partition(".")[0]
        return "gpu" if major.isdigit() and int(major) >= 8 else "cpu"
    return "tpu" if device.platform == "tpu" else "cpu"
