import json

import pytest

from jax_pruner import PrunerError, load_backbone
from jax_pruner.backbones import placement
from tests import helpers
from tests.backbones.real import MIMO_V2_FLASH, QWEN3_CODER_NEXT


def folder_with(config, folder):
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def planned(folder, accelerator, *options, status=0):
    result = helpers.run(
        "plan", "--backbone", folder, "--accelerator", accelerator, "--json", *options
    )
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)


def test_mimo_needs_all_of_a_v6e_16(tmp_path):
    plan = planned(folder_with(MIMO_V2_FLASH, tmp_path), "v6e-16")
    mesh, memory = plan["mesh"], plan["bytes_per_chip"]
    assert (plan["hosts"], plan["mesh_spans_hosts"], plan["fp8_experts"]) == (4, True, True)
    assert mesh["expert"] * mesh["tensor"] == 16

    experts = 47 * 256 * 3 * 2048 * 4096
    routers = 47 * 256 * 4097
    others = 308_778_768_832 - experts - routers - 152_576 * 4096
    expected = experts * (1 + 4 / 128) / 16 + 4 * routers + 2 * others / mesh["tensor"]
    assert memory["weights"] == pytest.approx(expected, rel=1e-3)
    assert memory["cache"] == (9 * 4 * 16_384 + 39 * 8 * 128) * (192 + 128) * 2 / mesh["tensor"]
    assert 0 < plan["estimated_tokens_per_second"] < 16 * 918e12 / (2 * 14e9)


def test_a_backbone_that_fits_on_a_host_stays_there(tmp_path):
    small, large = (planned(folder_with(QWEN3_CODER_NEXT, tmp_path), f"v5p-{n}") for n in (8, 32))
    assert (large["chips"], large["hosts"], large["mesh_spans_hosts"]) == (16, 4, False)
    assert large["mesh"] == small["mesh"]
    speeds = [plan["estimated_tokens_per_second"] for plan in (small, large)]
    assert speeds[1] == pytest.approx(4 * speeds[0], rel=0.1)


def test_fewer_layers_or_bits_can_make_it_fit(tmp_path):
    folder = folder_with(QWEN3_CODER_NEXT, tmp_path)
    assert not planned(folder, "v6e-4", status=1)["fits"]
    assert planned(folder, "v6e-4", "--precision", "int8")["fits"]
    assert planned(folder, "V6E-4", "--layer", 24)["fits"]


def test_the_table_calls_its_speed_an_estimate(tmp_path):
    folder = folder_with(QWEN3_CODER_NEXT, tmp_path)
    table = helpers.run("plan", "--backbone", folder, "--accelerator", "v5litepod-16").stdout
    assert "16 x v5e on 4 hosts" in table and "roofline estimate" in table


@pytest.mark.parametrize("accelerator", ["h100", "v6e-12", "v5p-4", "v6e-"])
def test_an_unknown_slice_is_refused(tmp_path, accelerator):
    folder = folder_with(QWEN3_CODER_NEXT, tmp_path)
    result = helpers.run("plan", "--backbone", folder, "--accelerator", accelerator)
    assert result.returncode == 2 and accelerator in result.stderr


def test_a_job_that_cannot_fit_says_so_before_looking_for_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(placement, "host_memory", lambda: 64 * 2**30)
    with pytest.raises(PrunerError, match=r"does not fit at bfloat16: it needs 3\d\d\.\d GiB"):
        load_backbone(folder_with(MIMO_V2_FLASH, tmp_path), "bfloat16")
