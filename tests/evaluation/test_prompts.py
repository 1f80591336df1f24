import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jax_pruner.evaluation.prompts import CACHE_READ, CACHE_WRITE, prompt_totals
from jax_pruner.trajectories import Message, Trajectory


def replayed(roles, tokens, saved, keep_last, on_arrival):
    """Builds each request token by token, and compares it with the one before."""
    total, cost, last, last_turn = 0, 0, [], 0
    for turn in (index for index, role in enumerate(roles) if role == "assistant"):
        prompt = []
        for index in range(turn):
            is_old = roles[index + 1 : turn].count("tool") >= keep_last
            fewer = saved.get(index, 0) * (is_old and (on_arrival or index < last_turn))
            prompt += [(index, fewer)] * (tokens[index] - fewer)
        pairs = zip(prompt, last, strict=False)
        shared = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
        total += len(prompt)
        cost += CACHE_READ * shared + CACHE_WRITE * (len(prompt) - shared)
        last, last_turn = prompt, turn
    return total, cost


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["user", *["assistant", "tool"] * 2]),
            st.integers(5, 9),
            st.integers(0, 4),
        ),
        min_size=8,
    ),
    st.integers(0, 3),
    st.booleans(),
)
def test_totals_are_those_of_a_replay(turns, keep_last, on_arrival):
    roles, tokens, fewer = zip(*turns, strict=True)
    messages = [Message(role, "x", path=(0,) if role == "tool" else None) for role in roles]
    saved = {index: fewer[index] for index, role in enumerate(roles) if role == "tool"}
    found = prompt_totals(Trajectory(tuple(messages)), tokens, saved, keep_last, on_arrival)
    assert found == pytest.approx(replayed(roles, tokens, saved, keep_last, on_arrival))
