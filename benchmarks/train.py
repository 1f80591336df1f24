"""Outputs a second of our training step and of PyTorch loops, with the paper's head and loss.

    python benchmarks/train.py FEATURES --layer 17

All get the same outputs in the same steps. Ours reads them from the store as it goes, and is timed
once its shapes are compiled. PyTorch is handed them in memory.
"""

from collections.abc import Callable, Iterable
from typing import Annotated

import jax
import numpy as np
import torch
import typer
from measuring import ROOT, Result, seconds
from torch.nn.utils.rnn import pad_sequence

from jax_pruner import hosts
from jax_pruner.heads.saving import new_head
from jax_pruner.training.batches import training_batches
from jax_pruner.training.config import RunConfig
from jax_pruner.training.corpus import open_corpus
from jax_pruner.training.features import Example
from jax_pruner.training.step import Steps
from tests.training import torch_reference

Logits = Callable[[torch.nn.Module, list[torch.Tensor], torch.Tensor], Iterable[torch.Tensor]]


def padded(head: torch.nn.Module, states: list[torch.Tensor], counts: torch.Tensor) -> Iterable:
    logits = head(pad_sequence(states, batch_first=True).float(), counts[:, None])
    return (row[: len(x)] for row, x in zip(logits, states, strict=True))


def unpadded(head: torch.nn.Module, states: list[torch.Tensor], counts: torch.Tensor) -> Iterable:
    return (head(x.float(), count) for x, count in zip(states, counts, strict=True))


def in_pytorch(logits_of: Logits, steps: list[list[Example]], dropout: float) -> None:
    head = torch_reference.Head(steps[0][0].states.shape[-1], dropout)
    optimiser = torch.optim.AdamW(head.parameters(), weight_decay=0)
    for examples in steps:
        states = [torch.tensor(example.states[:, 0]) for example in examples]
        counts = torch.tensor([len(example.labels) for example in examples])
        losses = [
            torch_reference.loss("balanced_focal", logits, torch.tensor(e.labels[e.lines]))
            for logits, e in zip(logits_of(head, states, counts), examples, strict=True)
        ]
        optimiser.zero_grad()
        torch.stack(losses).mean().backward()
        torch.nn.utils.clip_grad_norm_(head.parameters(), 1)
        optimiser.step()


def main(features: str, layer: Annotated[int, typer.Option()], steps: int = 8) -> list[Result]:
    hosts.start()
    config = RunConfig.load(str(ROOT / "configs/smollm2-135m-paper-head.yaml"), layers=[layer])
    corpus, settings = open_corpus([features], None, config), config.training
    size = settings.outputs_per_step
    head = new_head(config.head, corpus.spec.width)
    ours = Steps(head, settings, steps, corpus.train.rates)

    def batches(count: int = steps) -> Iterable:
        return training_batches(corpus.train, settings, range(count))

    def in_jax() -> None:
        learner = ours.initial
        for batch, _ in batches():
            learner, report = ours.train(learner, batch, np.zeros(jax.local_device_count(), bool))
            report.loss.block_until_ready()

    in_jax()
    examples = [[corpus.train[p.example] for p in placed] for _, placed in batches()]
    timings = {
        "PyTorch, padded": seconds(lambda: in_pytorch(padded, examples, settings.dropout)),
        "PyTorch, by output": seconds(lambda: in_pytorch(unpadded, examples, settings.dropout)),
        "jax-pruner": seconds(in_jax),
    }
    for title, taken in timings.items():
        speed_up = timings["PyTorch, padded"] / taken
        print(f"| {title} | {steps * size / taken:.1f} outputs/s | {speed_up:.1f}x |")
    sizes: list[int] = []
    taken = seconds(lambda: sizes.extend(batch.states.nbytes for batch, _ in batches(10 * steps)))
    print(f"Input alone, with no cache of its own: {sum(sizes) / taken / 1e6:,.0f} MB/s")
    ratio = timings["PyTorch, padded"] / timings["jax-pruner"]
    return [Result("`train`", "a padded PyTorch loop", "2.5x", f"{ratio:.1f}x")]


if __name__ == "__main__":
    typer.run(main)
