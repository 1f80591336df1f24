"""The paper's linear probe: logistic regression on each line's mean state, layer by layer."""

from pathlib import PurePath

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float
from matplotlib.figure import Figure

from jax_pruner import storage
from jax_pruner.heads.manifest import Architecture
from jax_pruner.heads.metrics import auc
from jax_pruner.progress import progress_bar
from jax_pruner.training.config import RunConfig
from jax_pruner.training.corpus import Split, open_corpus
from jax_pruner.training.features import read_manifest

_MAX_LINES = 100_000  # Sampled evenly from each split, which bounds memory.
_PENALTY = 0.1  # On standardised features. Lines of one output are far from independent.
_ITERATIONS = 30


def auc_by_layer(features: str, valid: str | None) -> dict[int, float]:
    layers, aucs = read_manifest(storage.to_path(features)).holds.layers, {}
    with progress_bar("probe", len(layers), "layer") as bar:
        for layer in layers:
            by_line = RunConfig(layers=[layer], head=Architecture(kind="line"))
            corpus = open_corpus([features], valid, by_line, with_hints=False)
            states, labels = _line_means(corpus.valid)
            scores = _fit_and_score(*_line_means(corpus.train), states)
            aucs[layer] = auc(np.asarray(scores), labels)
            bar.update()
    return aucs


def plot(aucs: dict[int, float], path: str) -> None:
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.add_subplot(xlabel="Layer", ylabel="Line AUC", title="Linear probe by layer")
    axes.plot(list(aucs), list(aucs.values()), marker="o")
    axes.locator_params(axis="x", integer=True)
    axes.grid(alpha=0.3)
    with storage.staged(path) as draft:
        figure.savefig(draft, format=PurePath(path).suffix[1:], dpi=150)


def _line_means(split: Split) -> tuple[Float[np.ndarray, "N D"], Bool[np.ndarray, "N"]]:
    stride = -(-sum(entry.lines for entry in split.entries) // _MAX_LINES)
    means, kept = [], []
    for index in range(0, len(split), stride):
        example = split[index]
        means.append(example.states[:, 0].astype(np.float32))
        kept.append(example.labels)
    return np.concatenate(means), np.concatenate(kept)


@jax.jit
def _fit_and_score(
    states: Float[Array, "N D"], labels: Bool[Array, "N"], unseen: Float[Array, "M D"]
) -> Float[Array, "M"]:
    mean, deviation = states.mean(axis=0), states.std(axis=0) + 1e-6
    states, unseen = (states - mean) / deviation, (unseen - mean) / deviation
    optimiser = optax.lbfgs()

    def loss(fit: Float[Array, "D+1"]) -> Array:
        errors = optax.sigmoid_binary_cross_entropy(states @ fit[1:] + fit[0], labels)
        return errors.mean() + _PENALTY / 2 * jnp.sum(fit[1:] ** 2)

    def improve(_: int, carry: tuple[Array, optax.OptState]) -> tuple[Array, optax.OptState]:
        fit, state = carry
        value, gradient = optax.value_and_grad_from_state(loss)(fit, state=state)
        updates, state = optimiser.update(
            gradient, state, fit, value=value, grad=gradient, value_fn=loss
        )
        return fit + updates, state

    start = jnp.zeros(states.shape[1] + 1)
    fit, _ = jax.lax.fori_loop(0, _ITERATIONS, improve, (start, optimiser.init(start)))
    return unseen @ fit[1:]
