"""The training loop: step, validate each epoch, checkpoint, then calibrate the best head."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils

from jax_pruner.errors import PrunerError
from jax_pruner.heads.manifest import Manifest
from jax_pruner.heads.saving import new_head, save_head
from jax_pruner.progress import progress_bar
from jax_pruner.storage import Place, to_path
from jax_pruner.training.batches import training_batches
from jax_pruner.training.checkpoints import Checkpoints, Run
from jax_pruner.training.config import RunConfig, Training
from jax_pruner.training.corpus import Corpus
from jax_pruner.training.journal import Journal
from jax_pruner.training.step import Learner, Steps, Weights, schedule
from jax_pruner.training.validation import calibrate, validate


class Preempted(Exception):
    """Raised on every host, with the step that was saved, after SIGTERM reaches any of them."""


class State(NamedTuple):
    learner: Learner
    step: int  # Also the input position.
    best_weights: Weights
    best_score: float
    best_epoch: int


def train(
    corpus: Corpus, config: RunConfig, folder: Place, checkpoint_steps: int = 100
) -> Manifest:
    folder, settings = to_path(folder), config.training
    run = Run(
        reads=corpus.spec,
        head=config.head,
        training=settings,
        train_corpus=corpus.train.digest,
        valid_corpus=corpus.valid.digest,
    )
    head = new_head(config.head, corpus.spec.width, settings.seed)
    # An even sample, which is the same on every host.
    sample = range(0, len(corpus.train), -(-len(corpus.train) // head.sample_size))
    head.standardise(lambda: (corpus.train[index] for index in sample))
    total = -(-settings.epochs * len(corpus.train) // settings.outputs_per_step)
    steps = Steps(head, settings, total, corpus.train.rates)

    with Checkpoints(folder, run) as checkpoints:
        state = start = checkpoints.restore(State(steps.initial, 0, steps.initial.weights, -1.0, 0))
        with contextlib.closing(Journal(folder, start.step)) as journal, _sigterm() as stop:
            for state, stopping in _run(steps, start, total, corpus, settings, journal, stop):
                if stopping or state.step % checkpoint_steps == 0 or state.step == total:
                    journal.flush()
                    checkpoints.save(state.step, state)
                if stopping:
                    raise Preempted(state.step)

    if (skipped := int(state.learner.skipped)) == total:
        raise PrunerError("every step was skipped, because its loss or gradient was not finite")
    head, scores = calibrate(steps, state.best_weights, corpus.valid, settings)
    record: dict[str, Any] = {
        "settings": settings.model_dump(),
        "corpus": run.train_corpus,
        "outputs": len(set(corpus.train.examples)),
        "validation_outputs": len(corpus.valid),
        "best_epoch": state.best_epoch,
        "skipped_steps": skipped,
    }
    manifest = Manifest(reads=corpus.spec, architecture=config.head, training=record, scores=scores)
    if jax.process_index() == 0:
        save_head(folder, head, manifest)
    multihost_utils.sync_global_devices("head saved")
    return manifest


def _run(
    steps: Steps,
    state: State,
    total: int,
    corpus: Corpus,
    settings: Training,
    journal: Journal,
    stop: threading.Event,
) -> Iterator[tuple[State, bool]]:
    """Yields the state after each step, and whether the hosts have agreed to stop there."""
    size, outputs = settings.outputs_per_step, len(corpus.train)
    rates = np.asarray(schedule(settings, total)(np.arange(total)))
    shown = "f1" if settings.select_by == "f1" else "auc"
    batches = training_batches(corpus.train, settings, range(state.step, total))
    with progress_bar("train", total, "step", state.step) as bar:
        for batch, _ in batches:
            told_to_stop = np.full(jax.local_device_count(), stop.is_set())
            learner, report = steps.train(state.learner, batch, told_to_stop)
            state = state._replace(learner=learner, step=state.step + 1)
            loss, skipped = float(report.loss), int(learner.skipped)
            journal.log(
                state.step,
                "train",
                loss=loss,
                gradient_norm=float(report.gradient_norm),
                learning_rate=float(rates[state.step - 1 - skipped]),
                skipped=skipped,
            )
            if (epoch := state.step * size // outputs) > (state.step - 1) * size // outputs:
                scores = validate(steps, learner.weights, corpus.valid, size).scores()
                journal.log(state.step, "valid", epoch=epoch, **scores)
                journal.flush()
                score = scores[shown]
                if score > state.best_score or settings.select_by == "last":
                    state = State(learner, state.step, learner.weights, score, epoch)
            best = {shown: f"{state.best_score:.3f}"} if state.best_epoch else {}
            bar.set_postfix({"loss": f"{loss:.4f}"} | best, refresh=False)
            bar.update()
            yield state, bool(report.stopping)


@contextlib.contextmanager
def _sigterm() -> Iterator[threading.Event]:
    received = threading.Event()
    previous = signal.signal(signal.SIGTERM, lambda *_: received.set())
    try:
        yield received
    finally:
        signal.signal(signal.SIGTERM, previous)
