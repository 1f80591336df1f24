"""Opens the backbone and encoder that a `StateSpec` calls for, and checks that they fit it."""

from dataclasses import dataclass, replace
from typing import Self

from jax_pruner.backbones import load_backbone, read_config
from jax_pruner.backbones.checkpoint import Checkpoint
from jax_pruner.backbones.identity import original_depth
from jax_pruner.encoding.encoder import Encoder
from jax_pruner.errors import PrunerError
from jax_pruner.head.saving import Head
from jax_pruner.head.spec import BackboneIdentity, StateSpec
from jax_pruner.head.token_head import TokenHead
from jax_pruner.hub import ModelFiles
from jax_pruner.pruning.pipeline import Pipeline
from jax_pruner.pruning.prefill import Prefiller


@dataclass(frozen=True)
class Reader:
    encoder: Encoder
    pipeline: Pipeline

    @classmethod
    def open(cls, spec: StateSpec, head: Head | None = None, source: str | None = None) -> Self:
        """`source` is another place to find the same backbone, such as a local copy."""
        wanted = spec.backbone
        files = wanted.files(source)
        refuse_mismatch(wanted, identify(files))
        context = read_config(files.json("config.json")).max_positions
        if spec.window.max_tokens > context:
            raise PrunerError(
                f"window.max_tokens is {spec.window.max_tokens}, but {files.name} reads {context}"
            )
        encoder = Encoder.load(files, spec.window)
        encoder = replace(encoder, with_hints=not isinstance(head, TokenHead))
        backbone = load_backbone(
            files.name, spec.precision, layer=max(spec.layers), revision=files.revision
        )
        prefiller = Prefiller(backbone, list(spec.layers), head)
        return cls(encoder, Pipeline(prefiller, spec.window.max_tokens))


def identify(files: ModelFiles, by_weights: bool = True) -> BackboneIdentity:
    """A cut copy counts as the model that it was cut from."""
    config = read_config(stored := files.json("config.json"))
    return BackboneIdentity(
        name=files.name,
        revision=files.revision,
        model_type=config.model_type,
        width=config.width,
        num_layers=original_depth(stored),
        fingerprint=Checkpoint(files).fingerprint() if by_weights else None,
    )


def refuse_mismatch(wanted: BackboneIdentity, found: BackboneIdentity) -> None:
    if mismatches := wanted.mismatches(found):
        raise PrunerError(
            f"{found.name} is not the backbone that was trained on, {wanted.name}, "
            f"whose {'; '.join(mismatches)}"
        )
