"""A user turn that starts with "Observation:" may be a scaffold's or a person's."""

import pytest

from jax_pruner.trajectories import read_trajectory

FENCE = "Try this:\n```bash\nls\n```"


@pytest.mark.parametrize(
    ("prompt", "reply", "heard", "is_output"),
    [
        ("Mend it.", FENCE, "Observation: it works, thanks.", False),
        ("Mend it.", "```python\nf()\n```", "Observation:\nit works.", False),
        ("Observation: it is slow.", FENCE, "Observation: it still is.", False),
        ("Reply with one bash command.", FENCE, "Observation: a.py", True),
        ("Mend it.", "<function=ls></function>", "Observation: a.py", True),
        ("Mend it.", FENCE, "Observation: <returncode>0</returncode>\n<output>\na</output>", True),
    ],
)
def test_only_a_scaffolds_observation_is_an_output(prompt, reply, heard, is_output):
    turns = zip(("user", "assistant", "user"), (prompt, reply, heard), strict=True)
    trajectory = read_trajectory([{"role": role, "content": text} for role, text in turns])
    assert bool(trajectory.outputs) == is_output
