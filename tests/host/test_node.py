"""The RAM that a virtual job's real machine would need."""

from pathlib import Path

import pytest

from support import GIB, MIB, PYTHON, python

OFFLOAD = Path(__file__).parent / "jobs" / "offload.py"


@pytest.mark.full
@pytest.mark.long
def test_it_is_within_a_tenth_of_what_the_job_takes_with_real_weights(memfit):
    command = ["--gpu", "h100", "--", PYTHON, OFFLOAD, 8, "plain"]
    real = memfit("run", *command, env={"_MEMFIT_NO_VALUES": "1"}, code=0).json
    run = memfit("run", *command, code=0).json
    assert run["node"]["ram_bytes"] == pytest.approx(real["host"]["peak_bytes"], rel=0.1)
    assert run["host"]["peak_bytes"] < real["host"]["peak_bytes"] / 2
    assert run["gpus"] == real["gpus"]


def test_the_limit_is_held_against_every_rank_on_the_node_and_its_pinned_memory(memfit):
    job = """
        import torch
        pinned = torch.empty(5 << 30, dtype=torch.uint8, pin_memory=True)
        torch.ones(1, device="cuda")
    """
    result = memfit("run", "--gpu", "8xh100", "--ranks", 64, "--limit", "3GiB", *python(job))
    node, here = result.json["node"], result.json["host"]["peak_bytes"]
    assert (node["ranks"], node["pinned_bytes"]) == (8, 8 * 8 * GIB), "rounded to a power of two"
    assert node["ram_bytes"] == pytest.approx(8 * (8 * GIB + here), rel=0.01) and here < GIB
    assert (result.code, result.json["verdict"]) == (137, "does_not_fit")
    assert result.json["diagnosis"]["resource"] == "host" and "for its 8 ranks" in result.err


@pytest.mark.full
def test_a_paged_optimizers_state_is_counted(memfit):
    job = """
        import torch, bitsandbytes
        model = torch.nn.Linear(16384, 16384, bias=False, device="cuda")
        model(torch.ones(16384, device="cuda")).sum().backward()
        bitsandbytes.optim.PagedAdamW32bit(model.parameters()).step()
    """
    run = memfit("run", "--gpu", "h100", *python(job), code=0).json
    assert run["node"]["managed_bytes"] == 2 * GIB > run["host"]["peak_bytes"]
    assert run["node"]["ram_bytes"] > 2 * GIB + 100 * MIB


@pytest.mark.full
def test_a_search_finds_the_size_that_the_nodes_ram_allows(memfit):
    job = """
        import sys, torch
        layers = [torch.nn.Linear(1 << 15, 1 << 15) for _ in range(int(sys.argv[1]))]
        torch.ones(1, device="cuda")
    """
    flags = ["--gpu", "t4", "--limit", "103GiB", "--no-advice"]
    (answer,) = memfit("fit", *flags, *python(job, "{batch}"), code=0).json["results"]
    assert (answer["largest"], answer["limited_by"]) == (25, "host")


def test_a_job_that_runs_for_real_has_no_prediction(memfit):
    assert "node" not in memfit("run", *python("pass"), code=0).json


def test_weights_that_change_beside_a_loaders_workers_count_twice(memfit):
    job = """
        import torch
        average = torch.nn.Embedding(1 << 20, 1024).weight.detach()
        for _ in torch.utils.data.DataLoader(range(2), num_workers=1):
            average.mul_(0.99)
        torch.ones(1, device="cuda")
    """
    run = memfit("run", "--gpu", "t4", *python(job), code=0).json
    assert run["node"]["ram_bytes"] == pytest.approx(8 * GIB + run["host"]["peak_bytes"], rel=0.03)
