"""Line scores from Selective Context's self-information, for `jax-pruner eval --against`.

    python benchmarks/selective_context.py valid.jsonl.gz selective-context.scores

A unit of text is worth the mean of -log p over its tokens, under a small language model that sees
no query. The method's units are English phrases or sentences; here they are blocks of lines, so
that what stays is still code. Every output keeps its k best blocks, and `eval` chooses k.
"""

import jax
import jax.numpy as jnp
import numpy as np
import typer
from jaxtyping import Array, Float, Int

from jax_pruner import hosts, load_backbone
from jax_pruner.backbones import Backbone, Precision
from jax_pruner.backbones.kernels.numerics import Operand, operand, product
from jax_pruner.encoding.tokenizer import Tokenizer
from jax_pruner.evaluation import score_files
from jax_pruner.evaluation.baselines import BLOCK_LINES, best_blocks, blocks_of
from jax_pruner.hub import ModelFiles
from jax_pruner.lines import lines_at
from jax_pruner.progress import progress_bar
from jax_pruner.trajectories.files import read_labelled

WINDOW = 512
TOKENS_AT_ONCE = 128  # Whose logits are held.


@jax.jit
def surprise(
    backbone: Backbone, table: Operand, token_ids: Int[Array, "T"], segment_ids: Int[Array, "T"]
) -> Float[Array, "T"]:
    """-log p of each token, or NaN where none of its output comes before it in the window."""

    def of_next(inputs: tuple[Float[Array, "D"], Int[Array, ""]]) -> Float[Array, ""]:
        state = operand(inputs[0], table.values.dtype)
        logits = state.restore(product("D,VD->V", state.values, table.values))
        logits *= 1 if table.scale is None else table.scale[:, 0]
        return jax.nn.logsumexp(logits) - logits[inputs[1]]

    states = backbone(token_ids[None], segment_ids[None])[0]
    nats = jax.lax.map(of_next, (states, jnp.roll(token_ids, -1)), batch_size=TOKENS_AT_ONCE)
    return jnp.where(jnp.diff(segment_ids, prepend=-1) == 0, jnp.roll(nats, 1), jnp.nan)


def self_information(
    files: ModelFiles, precision: Precision, texts: list[np.ndarray]
) -> list[np.ndarray]:
    """For each text's tokens. Texts are laid end to end, and cut into windows."""
    if not files.json("config.json").get("tie_word_embeddings"):
        raise typer.BadParameter("backbones have no LM head, so the model must tie its embeddings")
    backbone = load_backbone(files.name, precision, revision=files.revision)
    table = operand(backbone.embed_tokens[...].astype(jnp.float32), jnp.dtype(precision))
    sizes = [len(ids) for ids in texts]
    stream = np.stack([np.concatenate(texts), np.repeat(np.arange(len(sizes)) + 1, sizes)])
    stream = np.pad(stream, ((0, 0), (0, -sum(sizes) % WINDOW))).astype(np.int32)
    nats = []
    with progress_bar("read", stream.shape[1], "token") as bar:
        for window in np.split(stream, stream.shape[1] // WINDOW, axis=1):
            nats.append(np.asarray(surprise(backbone, table, *window)))
            bar.update(WINDOW)
    return np.split(np.concatenate(nats), np.cumsum(sizes))[:-1]


def main(
    labelled: str,
    output: str,
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    precision: Precision = "int8",
) -> None:
    hosts.cache_compilations()
    trajectories, files = list(read_labelled([labelled])), ModelFiles.open(model)
    tokenizer = Tokenizer(files.json("tokenizer.json"))
    tokens = {m.text: tokenizer.encode(m.text) for t in trajectories for m in t.labelled.values()}
    found = self_information(files, precision, [ids for ids, _ in tokens.values()])
    scores = {}
    for (text, (_, starts)), nats in zip(tokens.items(), found, strict=True):
        known, count = np.isfinite(nats), len(blocks_of(text))
        blocks = lines_at(text, starts[known]) // BLOCK_LINES
        sums, sizes = (np.bincount(blocks, weights, count) for weights in (nats[known], None))
        scores[text] = best_blocks(sums / np.maximum(sizes, 1), text)
    with score_files.save(output, "Selective Context") as save:
        for trajectory in trajectories:
            save(trajectory, {index: scores[m.text] for index, m in trajectory.labelled.items()})


if __name__ == "__main__":
    typer.run(main)
