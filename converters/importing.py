"""From a head in any format to one that runs here."""

import os

from jax_pruner.backbones import read_config
from jax_pruner.backbones.checkpoint import has_weights
from jax_pruner.converters import layout, sources
from jax_pruner.converters.formats import paper
from jax_pruner.converters.formats.common import Contents
from jax_pruner.converters.staging import staged
from jax_pruner.errors import PrunerError
from jax_pruner.head.manifest import Manifest
from jax_pruner.head.saving import Head, save_head
from jax_pruner.hub import ModelFiles
from jax_pruner.pruning.reader import identify, refuse_mismatch

Place = str | os.PathLike[str]


def read_head(source: Place, backbone: Place | None = None) -> tuple[Head, Manifest]:
    """Reads a head in any format. The paper's own name no backbone, so they need `backbone`."""
    contents = sources.read_contents(source)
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
        reads = paper.state_spec(identify(files, by_weights=False), context)
        manifest = Manifest(
            reads=reads, architecture=contents.architecture, training=contents.training
        )
    elif backbone is not None and os.fspath(backbone) != manifest.reads.backbone.name:
        manifest = _moved(manifest, ModelFiles.open(os.fspath(backbone)))
    if (named := manifest.reads.backbone).width != width:
        raise PrunerError(
            f"{contents.source} has width {width}, but {named.name} has width {named.width}"
        )
    return manifest


def _moved(manifest: Manifest, files: ModelFiles) -> Manifest:
    """The same head, finding its backbone in another place. No weights are downloaded."""
    wanted = manifest.reads.backbone
    refuse_mismatch(wanted, identify(files, by_weights=not files.revision and has_weights(files)))
    moved = wanted.model_copy(update={"name": files.name, "revision": files.revision})
    reads = manifest.reads.model_copy(update={"backbone": moved})
    return manifest.model_copy(update={"reads": reads})
