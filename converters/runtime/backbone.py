"""Loads a backbone with transformers, so that its output is the states that a head reads."""

from typing import Any

import torch
import transformers

from jax_pruner.backbones.identity import (
    cut_config,
    fingerprint,
    layer_digests,
    original_depth,
    refuse_mismatch,
)
from jax_pruner.errors import PrunerError
from jax_pruner.hub import ModelFiles


def load_backbone(
    files: ModelFiles, reads: dict[str, Any], allow_other_weights: bool = False, **options: Any
) -> Any:
    """`reads` is that part of a head's manifest. `options` go to `AutoModel.from_pretrained`."""
    stored, wanted = files.json("config.json"), reads["backbone"]
    ((layer, normalisation),) = ((int(key), value) for key, value in reads["layers"].items())
    found = {
        "name": files.name,
        "model_type": stored.get("model_type"),
        "width": stored.get("hidden_size"),
        "num_layers": original_depth(stored),
        "quantised": "quantization_config" in stored,
    }
    refuse_mismatch(wanted, found)
    if layer > stored["num_hidden_layers"]:
        raise PrunerError(f"{files.name} is cut below layer {layer}, which the head reads")
    if stored["model_type"] == "mimo_v2_flash" and "quantization_config" in stored:
        raise PrunerError(
            f"transformers misreads the FP8 scales of {files.name}: load a copy made by "
            "`jax-pruner convert backbone --to safetensors --dequantise`"
        )

    usual = torch.bfloat16 if reads["precision"] == "bfloat16" else torch.float32
    config = transformers.AutoConfig.for_model(**cut_config(stored, layer))
    model = _load_quietly(files, {"dtype": usual, "config": config} | options)
    if not allow_other_weights and model.dtype in (torch.float32, _stored_type(stored)):
        weights = dict(model.named_parameters())

        def read(name: str) -> Any:
            return weights[name].detach().float().cpu().numpy()

        # transformers widens quantised weights, which then cannot be compared.
        digests = layer_digests(read, weights, 0 if found["quantised"] else layer)
        refuse_mismatch(
            wanted, found | {"fingerprint": fingerprint(read), "layer_digests": digests}
        )
    if normalisation == "rms":
        model.norm = torch.nn.RMSNorm(
            wanted["width"], config.rms_norm_eps, elementwise_affine=False
        )
    return model.eval()


def _load_quietly(files: ModelFiles, options: dict[str, Any]) -> Any:
    """transformers would warn of each tensor above the cut, and only warn of a missing one."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        model, report = transformers.AutoModel.from_pretrained(
            files.name,
            revision=files.revision or "main",
            trust_remote_code=False,
            output_loading_info=True,
            **options,
        )
    finally:
        transformers.logging.set_verbosity(verbosity)
    if missing := sorted(report["missing_keys"]):
        raise PrunerError(f"{files.name} lacks tensors: {', '.join(missing[:3])}")
    return model


def _stored_type(stored: dict[str, Any]) -> torch.dtype:
    return getattr(torch, stored.get("dtype") or stored.get("torch_dtype") or "float32")
