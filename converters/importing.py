"""From a head in any format to one that runs here."""

import os
from dataclasses import replace

from jax_pruner.backbones import read_config
from jax_pruner.backbones.checkpoint import has_weights
from jax_pruner.errors import PrunerError
from jax_pruner.heads.base import Head
from jax_pruner.heads.manifest import Manifest
from jax_pruner.heads.saving import identify, save_head
from jax_pruner.hub import ModelFiles
from jax_pruner.storage import Place

from . import layout, sources
from .formats import paper
from .formats.common import Contents
from .staging import staged


def read_head(
    source: Place, backbone: Place | None = None, *, allow_other_weights: bool = False
) -> tuple[Head, Manifest]:
    """Reads a head in any format. The paper's own name no backbone, so they need `backbone`."""
    contents = sources.read_contents(source)
    if allow_other_weights and contents.manifest:
        contents = replace(contents, manifest=contents.manifest.for_any_weights())
    manifest = _manifest_for(contents, backbone, ignore_unknown=False)
    return layout.from_torch(contents.tensors, manifest), manifest


def import_head(
    source: Place,
    out: Place,
    backbone: Place | None = None,
    *,
    ignore_unknown: bool = False,
    overwrite: bool = False,
) -> tuple[Manifest, list[str]]:
    """Writes a head's folder. Gives its manifest, and the tensors that were ignored."""
    with staged(out, sources.locate(source), overwrite) as draft:
        contents = sources.read_contents(source)
        manifest = _manifest_for(contents, backbone, ignore_unknown)
        save_head(draft, layout.from_torch(contents.tensors, manifest), manifest)
    return manifest, contents.unknown


def _manifest_for(contents: Contents, backbone: Place | None, ignore_unknown: bool) -> Manifest:
    if contents.unknown and not ignore_unknown:
        raise PrunerError(
            f"{contents.source} has unknown tensors: {layout.listed(contents.unknown)}; "
            "`jax-pruner convert import --ignore-unknown` leaves them out"
        )
    manifest, width = contents.manifest, contents.width
    if manifest is None:
        if backbone is None:
            raise PrunerError(
                f"{contents.source} does not say which backbone it was trained on: "
                f"pass --backbone, with a model of width {width}"
            )
        files = ModelFiles.open(os.fspath(backbone))
        context = read_config(files.json("config.json")).max_positions
        reads = paper.state_spec(identify(files), context)
        manifest = Manifest(
            reads=reads, architecture=contents.architecture, training=contents.training
        )
    elif backbone is not None and os.fspath(backbone) != manifest.reads.backbone.name:
        manifest = _moved(manifest, ModelFiles.open(os.fspath(backbone)))
    if manifest.reads.width != width:
        named = manifest.reads.backbone
        raise PrunerError(
            f"{contents.source} has width {width}, but {named.name} has width {named.width}"
        )
    return manifest


def _moved(manifest: Manifest, files: ModelFiles) -> Manifest:
    """The same head, finding its backbone in another place. No weights are downloaded."""
    depth = max(manifest.reads.layers) if not files.revision and has_weights(files) else None
    manifest.reads.backbone.refuse_mismatch(identify(files, depth))
    return manifest.with_backbone(name=files.name, revision=files.revision)
