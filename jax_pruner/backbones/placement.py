"""Builds the mesh that a backbone is loaded on, from the devices that are present."""

from dataclasses import replace

import jax
import numpy as np
import psutil
from jax.sharding import AxisType, Mesh

from jax_pruner.backbones.accelerators import CHIPS, Slice
from jax_pruner.backbones.costs import Costs, MeshShape
from jax_pruner.backbones.kernels import kernel_platform
from jax_pruner.backbones.model import Backbone
from jax_pruner.backbones.planning import USUAL_LENGTH, plan
from jax_pruner.backbones.sharding import MESH_AXES
from jax_pruner.errors import PrunerError


def present_hardware() -> Slice:
    device, local = jax.local_devices()[0], jax.local_device_count()
    chip = {chip.device_kind: chip for chip in CHIPS.values()}.get(device.device_kind)
    if chip is None:  # Unknown chips borrow a v5p's speeds, which serve only to rank meshes.
        memory = (device.memory_stats() or {}).get("bytes_limit") or host_memory() / local
        chip = replace(CHIPS["v5p"], name=device.device_kind, device_kind="", memory=memory)
    return Slice(chip, jax.device_count(), local, kernel_platform(device))


def host_memory() -> int:
    return psutil.virtual_memory().total


def choose_mesh(name: str, backbone: Backbone) -> Mesh:
    chosen = plan(backbone, present_hardware())
    if not chosen.fits:
        raise PrunerError(
            f"{name} does not fit at {backbone.precision}: {chosen.shortfall}; "
            "`jax-pruner plan` compares precisions, layers and slices"
        )
    return make_mesh(chosen.mesh, jax.devices() if chosen.spans_hosts else jax.local_devices())


def make_mesh(shape: MeshShape, devices: list[jax.Device]) -> Mesh:
    """Orders the devices by host, so that the innermost axes communicate within a host."""
    ordered = sorted(devices, key=lambda device: (device.process_index, device.id))
    grid = np.array(ordered).reshape([shape[axis] for axis in MESH_AXES])
    return Mesh(grid, MESH_AXES, axis_types=(AxisType.Auto,) * len(MESH_AXES))


def check_mesh(mesh: Mesh, backbone: Backbone) -> Mesh:
    if set(mesh.axis_names) != set(MESH_AXES):
        raise PrunerError(f"a mesh needs the axes {', '.join(MESH_AXES)}, not {mesh.axis_names}")
    if not Costs(backbone, USUAL_LENGTH, "cpu").divides(mesh.shape):
        raise PrunerError(
            f"mesh {dict(mesh.shape)} does not divide this backbone: tensor must divide its key "
            "heads and widths, and expert x tensor its experts"
        )
    return Mesh(mesh.devices, mesh.axis_names, axis_types=(AxisType.Auto,) * len(MESH_AXES))
