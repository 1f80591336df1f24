"""Makes the default head, by joining one that reads a backbone's states and one that does not.

    python examples/join_heads.py with-states light valid-features joined

The result has the members of both, so its logit is their mean. Members that read a small model's
states lean on them, and those that cannot make more of the hints: the two err on different lines.
"""

import numpy as np
import typer

from jax_pruner.heads.saving import head_from_tensors, load_head, save_head, tensors_of
from jax_pruner.training.config import Training
from jax_pruner.training.corpus import Cache, HintedStore, Split
from jax_pruner.training.features import FeatureStore
from jax_pruner.training.step import Steps
from jax_pruner.training.validation import calibrate

Tensors = dict[str, np.ndarray]


def joined(with_states: Tensors, light: Tensors, light_members: int) -> Tensors:
    """The light members get zero weights for the states."""
    if any((with_states[name] != light[name]).any() for name in ("hint_mean", "hint_deviation")):
        raise typer.BadParameter("the two heads were not trained on the same outputs")
    return with_states | {
        name: np.concatenate([own, light.get(name, np.zeros((light_members, *own.shape[1:])))])
        for name, own in with_states.items()
        if name.startswith("members.")
    }


def main(with_states: str, light: str, valid: str, output: str) -> None:
    """VALID is a feature store with states, on which the result is calibrated."""
    (first, manifest), (second, other) = load_head(with_states), load_head(light)
    tensors = joined(tensors_of(first), tensors_of(second), other.architecture.members)
    members = manifest.architecture.members + other.architecture.members
    architecture = manifest.architecture.model_copy(update={"members": members})
    manifest = manifest.model_copy(update={"architecture": architecture})
    head = head_from_tensors(tensors, manifest, output)

    settings = Training(**manifest.training["settings"])
    store = FeatureStore(valid, list(manifest.reads.layers))
    source = HintedStore(store, head.unit, head.hints)
    examples = [(source, index) for index in range(len(store.entries))]
    split = Split(examples, Cache(0), head.unit, head.hints, store.spec.width)
    steps = Steps(head, settings, 1, split.rates)
    head, scores = calibrate(steps, steps.initial.weights, split, settings)
    save_head(output, head, manifest.model_copy(update={"scores": scores}))
    print(", ".join(f"{name} {value:.3f}" for name, value in scores.items()))


if __name__ == "__main__":
    typer.run(main)
