"""Writes a head in a PyTorch format, and keeps the result only if it computes the same logits."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_pruner.errors import PrunerError
from jax_pruner.heads.manifest import Manifest
from jax_pruner.storage import Place

from . import layout, sources
from .formats import FORMATS, common, paper, pt2, weights
from .importing import read_head
from .kinds import KINDS
from .staging import staged

# Rounding stays well below these shares of the largest logit; a mistake goes well above.
_TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
# These also take half precision, and can stand as one file.
_FOR_ENGINES = (weights.NAME, pt2.NAME)


class Exported(NamedTuple):
    manifest: Manifest
    largest_difference: float  # Between logits from Flax and from the written files.
    logits_compared: int


def export_head(
    head: Place,
    out: Place,
    to: str,
    *,
    dtype: str = "float32",
    backbone: Place | None = None,
    overwrite: bool = False,
) -> Exported:
    """Writes a folder, or one file if `out` ends in the format's own suffix."""
    if to not in FORMATS:
        raise PrunerError(f"{to!r} is not a format; these are: {', '.join(FORMATS)}")
    if dtype not in _TOLERANCES:
        raise PrunerError(f"dtype {dtype!r} is not one of {', '.join(_TOLERANCES)}")
    if dtype != "float32" and to not in _FOR_ENGINES:
        raise PrunerError(f"{to} heads run in float32; {' and '.join(_FOR_ENGINES)} take {dtype}")
    common.require("torch", "exporting a head")
    form = FORMATS[to]
    is_one_file = to in _FOR_ENGINES and Path(out).suffix.lower() == f".{to}"
    with staged(out, sources.locate(head), overwrite, form.FILE if is_one_file else None) as draft:
        module, manifest = read_head(head, backbone)
        if to not in (fitting := formats_for(manifest)):
            raise PrunerError(
                f"the paper's server would run {head} wrongly: "
                f"{'; '.join(paper.objections(manifest))}. These formats fit: {', '.join(fitting)}"
            )
        tensors = layout.to_torch(module)
        form.write(draft, tensors, manifest, dtype)
        kind = KINDS[manifest.architecture.kind]
        inputs = kind.sample_inputs(tensors)
        expected = np.asarray(jax.jit(kind.logits)(module, *inputs))
        difference = _compare(expected, form.load(draft), inputs, dtype)
    return Exported(manifest, difference, len(inputs[0]))


def formats_for(manifest: Manifest) -> list[str]:
    return [name for name in FORMATS if name != paper.NAME or not paper.objections(manifest)]


def _compare(
    expected: np.ndarray, written: Callable[..., Any], inputs: tuple[np.ndarray, ...], dtype: str
) -> float:
    import torch

    with torch.no_grad():
        found = written(*map(torch.tensor, inputs)).numpy()
    difference = float(np.abs(found - expected).max())
    if not difference <= _TOLERANCES[dtype] * max(1, np.abs(expected).max()):  # NaN fails too.
        advice = "" if dtype == "float32" else ": try float32"
        raise PrunerError(
            f"nothing was written, as the {dtype} export's logits differ from Flax's "
            f"by {difference:.3g}{advice}"
        )
    return difference
