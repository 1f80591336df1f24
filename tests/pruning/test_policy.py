import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jax_pruner import Policy, PrunerError
from jax_pruner.lines import count_lines
from jax_pruner.policy.editor import Editor
from jax_pruner.policy.reasons import Reason
from jax_pruner.trajectories import read_trajectory
from jax_pruner.trajectories.rewriting import rewrite_document
from tests.pruning.texts import by_scores, chat, kept_lines, noise
from tests.trajectories import samples

fragments = st.sampled_from(
    [
        "\n",
        "\n",
        "\r\n",
        "\r",
        "\f",
        "\u2028",
        "\ud83d",
        "错🙂",
        "    ",
        "x",
        "<|im_end|>",
        noise(2),
    ]
)
texts = st.lists(fragments, min_size=1, max_size=50).map("".join)
seeds, thresholds = st.integers(0, 2**16), st.floats(0, 1)


def random_scores(text, seed):
    return np.random.default_rng(seed).random(count_lines(text))


def prune(document, policy, encoder, seed):
    trajectory = read_trajectory(document)
    editor = Editor(policy, encoder.tokenizer, encoder)
    scores = editor.measure(trajectory, policy.candidates(trajectory))
    for index, output in scores.outputs.items():
        output.fill(random_scores(trajectory.messages[index].text, seed))
    return rewrite_document(document, editor.edit(trajectory, scores).changes(document))


@settings(max_examples=300)
@given(texts, seeds, thresholds)
def test_kept_lines_are_exact_markers_add_up_and_nothing_grows(encoder, text, seed, threshold):
    scores = random_scores(text, seed)
    result = by_scores(Policy(threshold, min_saving=0), text, scores, encoder.tokenizer)
    assert kept_lines(text, result.text) == result.kept.tolist()
    assert result.kept[scores >= threshold].all()
    assert ((result.reasons > 0) == result.kept).all()
    assert (scores[result.reasons == Reason.SCORE] >= threshold).all()
    assert 0 < len(result.text) <= len(text)
    before, after = (encoder.tokenizer.count([t]) for t in (text, result.text))
    assert (result.tokens_before, result.tokens_after) == (before, after)
    assert after < before or result.text == text


@pytest.mark.parametrize("sample", samples.FORMATS)
@settings(max_examples=12)
@given(st.lists(texts, min_size=1, max_size=3), seeds, st.sampled_from([None, 1, 300]))
def test_only_tool_text_changes_and_twice_equals_once(encoder, sample, outputs, seed, budget):
    outputs = [f"{noise(12, n)}{text}.\n" for n, text in enumerate(outputs)]
    policy = Policy(0.9, budget, min_saving=0)
    once = prune(sample(outputs), policy, encoder, seed)
    shortened = [output.text for output in read_trajectory(once).outputs.values()]
    assert once == sample(shortened)
    assert not all(map(all, map(kept_lines, outputs, shortened)))
    assert prune(once, policy, encoder, seed + 1) == once


def test_the_papers_markers_and_its_rule_for_single_lines(encoder):
    lines = noise(10).splitlines(keepends=True)
    scores = np.array([0, 0, 1, 0.4, 0.5, 0, 0, 0, 1, 0])
    expected = ["(filtered 2 lines)\n", *lines[2:5], "(filtered 3 lines)\n", lines[8], lines[9]]
    assert by_scores(
        Policy(min_saving=0), "".join(lines), scores, encoder.tokenizer
    ).text == "".join(expected)


def test_a_marker_of_ones_own_is_written_and_recognised(encoder):
    policy = Policy(1, marker="[{n} cut, {first}..{last}]")
    once = prune(chat(noise(30).replace("\n", "\r\n")), policy, encoder, 0)
    assert once[-1]["content"] == "[30 cut, 1..30]\r\n"
    assert policy.is_pruned(read_trajectory(once))


@pytest.mark.parametrize(
    ("options", "candidates"),
    [
        ({}, [2, 4, 6]),
        ({"keep_last": 2}, [2]),
        ({"keep_last": 9}, []),
        ({"exclude_tools": "READ"}, [2, 6]),
        ({"threshold": 0}, []),
    ],
)
def test_options_choose_the_outputs_to_score(options, candidates):
    messages = chat(*(noise(20, seed) for seed in range(3)))
    messages[3]["tool_calls"][0]["function"]["name"] = "Read"
    assert Policy(**options).candidates(read_trajectory(messages)) == candidates


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"threshold": 50}, "from 0 to 1"),
        ({"threshold": float("nan")}, "from 0 to 1"),
        ({"budget": 0}, "at least 1"),
        ({"keep_last": -1}, "0 or more"),
        ({"marker": "two\nlines"}, "one line"),
        ({"marker": "{count} cut"}, "not {count}"),
        ({"tokenizer": "other"}, "only for counting a budget"),
        ({"budget": 9, "history": "pruned"}, "cannot be 'pruned'"),
    ],
)
def test_bad_settings_are_named(options, cause):
    with pytest.raises(PrunerError, match=cause):
        Policy(**options)
