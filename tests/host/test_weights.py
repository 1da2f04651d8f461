"""Weights on the host take no RAM, and what is computed from them counts as unknown."""

from pathlib import Path

import pytest

from support import GIB, MIB, PYTHON, python, python_in

JOBS = Path(__file__).parent / "jobs"
ON_H100 = ["--gpu", "h100"]


def line_of(words):
    lines = (JOBS / "values.py").read_text().splitlines()
    return next(f"values.py:{at}:" for at, line in enumerate(lines, 1) if words in line)


def check_values(memfit, interpreter):
    result = memfit("run", *ON_H100, "--", interpreter, JOBS / "values.py", code=0)
    found, caveats = result.printed_json(), result.caveats()
    assert found.pop("after") == found.pop("before"), "real tensors are computed as ever"
    assert found == {
        "logits": [[1, 6, 1 << 16], 0.5, [0.5, 0.5]],
        "array": 0.5,
        "finite": True,
        "partly_known": [1, 2, 3],
        "largest": 1024,
        "selected": 1024,
        "by_known_mask": [3, 1024],
        "loaded": 3.0,
        "converted": [[2, 1024], "torch.int8"],
        "written_by_numpy": 5.0,
        "batches": [[0, 1, 2], [3, 4, 5]],
    }
    assert line_of("# a count") in caveats["unknown_shape"]
    assert line_of("# a selection") in caveats["unknown_read"]
    assert line_of("by_known_mask") not in str(caveats)
    assert "weights_left_out" in caveats and not {"agent_fault", "missing_patch"} & set(caveats)
    assert (
        result.json["host"]["peak_bytes"] < 800 * MIB < 3 * GIB < result.json["node"]["ram_bytes"]
    )


def test_a_model_on_the_cpu_runs_without_data_and_real_tensors_keep_theirs(memfit):
    check_values(memfit, PYTHON)


@pytest.mark.full
@pytest.mark.parametrize("venv", ["torch-2-5", "torch-2-11"])
def test_the_same_holds_on_older_pytorch(memfit, venv):
    check_values(memfit, python_in(venv))


def test_only_the_weights_of_a_large_checkpoint_are_left_unread(memfit):
    flags = ["--keep", "real.pt"]
    result = memfit("run", *ON_H100, *flags, "--", PYTHON, JOBS / "checkpoints.py", code=0)
    assert result.printed_json() == {
        "large": [0.5, [7, 8, 9]],
        "data": 3.0,
        "small": 3.0,
        "slice": [True, ["ids", "layer.weight"], "cuda", [5, 1022]],
        "equal": [True, False, False],
        "huge": [7, 8, 9],
        "pickled": [0.5, 0.5],
    }
    assert "real.pt while its weights had no values" in result.caveats()["weights_left_out"]
    here = result.json["host"]["peak_bytes"]
    assert here < 700 * MIB
    # The weights as doubles. What is mapped from a file isn't counted.
    assert result.json["node"]["ram_bytes"] - here == pytest.approx(2 * GIB, rel=0.1)


def test_an_initialisation_on_the_gpu_is_never_computed(memfit):
    job = """
        import torch
        kept = []
        for std in [0.02] * 15 + [1.0]:
            weight = torch.empty(14336, 4096, device="cuda")
            kept.append(torch.nn.init.trunc_normal_(weight, std=std)[:1792].clone())
    """
    result = memfit("run", *ON_H100, *python(job), code=0)
    assert result.json["host"]["peak_bytes"] < 500 * MIB
    assert not any(kind.startswith("unknown") for kind in result.caveats())


@pytest.mark.full
@pytest.mark.long
@pytest.mark.parametrize("stage", [2, 3])
def test_deepspeed_offloads_its_optimizer_without_ram(memfit, stage):
    command = ["--gpu", "2xh100", "--ranks", 2, "--", python_in("frameworks"), JOBS / "zero.py"]
    result = memfit("run", *command, stage, env={"HOME": str(memfit.folder)}, code=0)
    assert result.json["steps"] == 3 and result.json["host"]["peak_bytes"] < GIB
    # Master weights, gradients and two moments, in fp32.
    assert result.json["node"]["ram_bytes"] > 16 * 2**31
    assert not {"agent_fault", "missing_patch"} & set(result.caveats())


def test_true_weights_in_a_kept_place_are_not_replaced(memfit):
    job = """
        import contextlib, os, torch
        weights = torch.nn.Embedding(1 << 16, 1024).weight[:1024].clone()
        for _ in range(2):
            torch.save(weights, "kept/new.pt")
        with contextlib.suppress(PermissionError):
            open("kept/a.pt", "wb")
        os.replace("kept/new.pt", "kept/b")
    """
    (memfit.folder / "kept").mkdir()
    mine = [memfit.folder / "kept" / name for name in ("a.pt", "b")]
    for path in mine:
        path.write_bytes(b"mine" * MIB)
    result = memfit("run", *ON_H100, "--keep", "kept", *python(job), code=3)
    assert "kept/a.pt" in result.json["failure"]["message"]
    assert all(path.read_bytes() == b"mine" * MIB for path in mine)
