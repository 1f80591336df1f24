import jax
import numpy as np
import pytest
import torch
from flax import nnx

from jax_pruner.heads.hints import Hints
from jax_pruner.heads.layers import Dropout
from jax_pruner.heads.manifest import Architecture
from jax_pruner.heads.saving import tensors_of
from jax_pruner.heads.token_head import TokenHead
from jax_pruner.training.batches import build_batch
from jax_pruner.training.config import Training
from jax_pruner.training.features import Example
from jax_pruner.training.losses import CorpusRates
from jax_pruner.training.step import Steps
from tests.training import torch_reference

WIDTH, KEEP_RATE, MEAN_SIZE = 24, 0.3, 20
LOSSES = ["balanced_focal", "focal", "bce", "dice", "tversky", "pooled_bce"]


class RandomSplit(list):
    """Line counts on both sides of every length edge; one output all kept, one all pruned."""

    def __init__(self):
        rng = np.random.default_rng(0)
        for number, count in enumerate([1, 2, 3, 5, 6, 10, 11, 20, 21, 50, 51, 100, 101, 200, 201]):
            lines = np.sort(rng.integers(0, count, rng.integers(5, 40))).astype(np.int32)
            labels = rng.random(count) < {3: 0, 4: 1}.get(number, 0.4)
            states = rng.normal(size=(len(lines), 1, WIDTH)).astype(np.float16)
            self.append(Example(states, lines, labels, np.zeros((count, 0))))
        self.sizes, self.state_shape, self.hints = [len(e.lines) for e in self], (1, WIDTH), Hints


def in_torch_layout(head):
    return {
        name.replace("kernel", "weight").replace("scale", "weight"): (
            torch.tensor(value.T if "kernel" in name else value)
        )
        for name, value in tensors_of(head).items()
    }


def both(settings):
    head = TokenHead(WIDTH, Architecture(kind="token", standardise=False), nnx.Rngs(0))
    rng = np.random.default_rng(1)
    head = jax.tree.map(lambda x: np.asarray(x) + rng.normal(0, 0.2, x.shape).astype("f"), head)
    twin = torch_reference.Head(WIDTH)
    twin.load_state_dict(in_torch_layout(head))
    return Steps(head, settings, 10, CorpusRates(KEEP_RATE, MEAN_SIZE)), twin


def torch_loss(twin, examples, name):
    losses = []
    for states, lines, labels, _ in examples:
        logits = twin(torch.tensor(states[:, 0]).float(), torch.tensor(len(labels)))
        keep = torch.tensor(labels[lines])
        losses.append(torch_reference.loss(name, logits, keep, KEEP_RATE, MEAN_SIZE))
    return torch.stack(losses).mean()


@pytest.mark.parametrize("name", LOSSES)
def test_loss_and_gradients_match_pytorch_however_outputs_fall_on_devices(name, monkeypatch):
    monkeypatch.setattr("jax_pruner.training.step._TILE", 16)  # Outputs span tiles.
    split = RandomSplit()
    steps, twin = both(Training(loss=name, dropout=0, outputs_per_step=len(split)))
    expected = torch_loss(twin, split, name)
    expected.backward()
    batch, _ = build_batch(split, range(len(split)), devices=4, mine=slice(None))

    each = jax.jit(jax.vmap(lambda row: steps.loss_and_gradients(steps.initial.weights, row, None)))
    loss, gradients = jax.tree.map(lambda x: x.sum(axis=0), each(batch))
    np.testing.assert_allclose(loss, expected.item(), rtol=1e-5)
    found = in_torch_layout(steps.head(gradients))
    for key, parameter in twin.named_parameters():
        assert parameter.grad.abs().max() > 1e-5
        assert (found[key] - parameter.grad).abs().max() < 1e-5 * parameter.grad.abs().max(), key


def test_ten_steps_match_pytorch():
    settings = Training(
        loss="balanced_focal",
        dropout=0,
        outputs_per_step=4,
        learning_rate=1e-2,
        warmup=0.2,
        clip_norm=0.3,
        weight_decay=0.1,
    )
    split, (steps, twin) = RandomSplit(), both(settings)
    learner, devices, norms = steps.initial, jax.local_device_count(), []
    optimiser = torch.optim.AdamW(twin.parameters(), weight_decay=settings.weight_decay)
    for step in range(10):
        chosen = np.random.default_rng(step).choice(len(split), 4, replace=False)
        batch, _ = build_batch(split, chosen, devices, slice(None))
        learner, report = steps.train(learner, batch, np.zeros(devices, bool))

        optimiser.param_groups[0]["lr"] = torch_reference.learning_rate(step, 10, settings)
        optimiser.zero_grad()
        (expected := torch_loss(twin, [split[i] for i in chosen], settings.loss)).backward()
        norms.append(torch.nn.utils.clip_grad_norm_(twin.parameters(), settings.clip_norm))
        optimiser.step()
        np.testing.assert_allclose(report.loss, expected.item(), atol=1e-5)
    assert max(norms) > settings.clip_norm
    for key, value in in_torch_layout(steps.head(learner.weights)).items():
        np.testing.assert_allclose(value, twin.state_dict()[key], atol=1e-5, err_msg=key)


def test_a_non_finite_step_is_skipped_and_counted():
    steps, _ = both(Training(outputs_per_step=4, warmup=0))
    devices = jax.local_device_count()
    batch, _ = build_batch(RandomSplit(), range(4), devices, slice(None))
    batch.states[0, 0] = np.inf
    learner, _ = steps.train(steps.initial, batch, np.zeros(devices, bool))
    assert learner.skipped == 1
    jax.tree.map(np.testing.assert_array_equal, learner[:2], steps.initial[:2])


def test_dropout_drops_its_share_independently_and_keeps_the_mean():
    dropout = Dropout(0.4, jax.random.PRNGKey(0))
    dropped = np.hstack([dropout(np.ones((4000, 11), np.float32)) for _ in range(3)])
    np.testing.assert_allclose([(dropped == 0).mean(), dropped.mean()], [0.4, 1], atol=0.01)
    assert np.abs(np.corrcoef(dropped.T) - np.eye(33)).max() < 0.08
