import shutil
from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jax_pruner import Policy, Pruner
from jax_pruner.encoding.squeezing import squeeze
from jax_pruner.heads.features import LineFeatures
from jax_pruner.heads.hints.chat import ChatHints
from jax_pruner.heads.saving import load_head, open_head
from jax_pruner.lines import count_lines
from jax_pruner.trajectories import read_trajectory
from tests import helpers
from tests.pruning.texts import chat, noise, signal

pieces = [
    *' \t\r\n\n"1:}é\ud83d',
    "def f(",
    "a.py:12:",
    '"""',
    "12,90",
    "\x1b[1m",
    "9" * 30,
    "-1e999",
]
texts = st.lists(st.sampled_from(pieces), min_size=1, max_size=40).map("".join)
LATER = helpers.turn("", f"cat > notes <<END\n{noise(12, 5)}END", "later")


def hints_of(messages, hindsight):
    trajectory = read_trajectory(messages)
    return dict(ChatHints.of(trajectory.messages, [2], hindsight))[2]


@given(texts, texts)
def test_any_text_has_finite_hints_whose_past_ignores_later_turns(text, later):
    messages = [*chat(text), *helpers.turn(later, later * 400)]
    with_hindsight, past = hints_of(messages, True), hints_of(messages[:3], False)
    assert past.shape == (count_lines(text), ChatHints.COUNT) and np.isfinite(with_hindsight).all()
    assert with_hindsight[:, ChatHints.PAST_COUNT].all()
    np.testing.assert_array_equal(ChatHints.past_only(with_hindsight), past)
    np.testing.assert_array_equal(hints_of(messages, False), past)


@given(texts)
def test_squeezing_keeps_every_line(text):
    assert count_lines(squeeze(text)) == count_lines(text)


def test_squeezing_drops_what_repeats_and_keeps_what_tells():
    text = "src/a.py:10:x  =  123456\nsrc/a.py:22:y\n    7\t    if z:\n12:00:01 \x1b[1m=======\n"
    assert squeeze(text) == "src/a.py:x = 123\n:y\n    if z:\n===\n"


def test_only_hindsight_lets_a_later_turn_change_a_score(tiny_chat_head):
    pruner, messages = Pruner.from_pretrained(tiny_chat_head), chat(noise(12, 5) + signal(20))

    def scores(chat, hindsight):
        pruner.policy = Policy(hindsight=hindsight)
        return next(pruner.score([chat], read_trajectory))[1][2]

    np.testing.assert_array_equal(scores(messages + LATER, False), scores(messages, True))
    assert np.abs(scores(messages + LATER, True) - scores(messages, True)).max() > 1e-3


def test_an_output_is_decided_alone_whatever_it_is_packed_with(tiny_chat_head):
    head, rng = load_head(tiny_chat_head)[0], np.random.default_rng(0)

    def features(lines):
        values = rng.normal(size=(lines, 4, 64)).astype(np.float16)
        return LineFeatures(values, np.ones(lines, bool), rng.random((lines, ChatHints.COUNT), "f"))

    outputs = [features(1 + number % 20) for number in range(70)]  # More than one row holds.
    outputs[3].values[1] = np.inf
    packed = head.decide(outputs)
    assert not np.isfinite(packed[3]).all()
    for number in (0, 2, 4, 62, 63, 69):
        np.testing.assert_allclose(packed[number], head.decide([outputs[number]])[0], atol=1e-4)


def test_more_is_kept_of_text_unlike_the_training_data():
    head = open_head("light")[0]
    code = "".join(f"def part_{n}(value):\n    return value + {n}\n\n" for n in range(20))
    strange = "".join(f"{'𒀀𒁀 ' * (n % 40)}{'~' * 900}\n" for n in range(60))

    def doubt(text):
        hints = hints_of(chat(text), False)
        features = LineFeatures(np.empty((len(hints), 2, 0)), np.ones(len(hints), bool), hints)
        sure = open_head("light")[0]
        sure.whitening[...] *= 0
        return np.mean(head.decide([features])[0] - sure.decide([features])[0])

    assert doubt(strange) > 0.5 > 0.2 > doubt(code) >= 0


def test_the_light_head_reads_no_weights(tiny_backbone, tmp_path):
    copy = shutil.copytree(tiny_backbone, tmp_path / "b", ignore=shutil.ignore_patterns("*.safet*"))
    with mock.patch("jax_pruner.hub._fetch", side_effect=AssertionError):
        pruner = Pruner.from_pretrained("light", backbone=str(copy))
        listing = "".join(f"./build/cache/object_{n}.o\n" for n in range(300))
        task = {"role": "user", "content": "The parser fails on dates. " * 50}
        pruned = pruner.prune([task, *helpers.turn(listing, "find .")])
    assert len(pruned[-1]["content"]) < len(listing) / 2
