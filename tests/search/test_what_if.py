"""Each remedy's size is checked by making the printed change in the script, and running that."""

from pathlib import Path

import pytest

from support import PYTHON, python, python_with_torch

FRAMEWORKS = Path(__file__).parent / "jobs" / "frameworks.py"
ALONE = ["activation_checkpointing", "mixed_precision", "fused_optimizer", "optimizer_8bit"]
TOGETHER = "activation_checkpointing+mixed_precision+optimizer_8bit"
PLAIN = """
    import sys, torch
    model = torch.nn.Linear(8192, 8192, device="cuda")
    optimizer = torch.optim.RMSprop(model.parameters())
    for _ in range(3):
        with torch.autocast("cuda"):
            loss = model(torch.ones(int(sys.argv[1]), 8192, device="cuda")).sum()
        loss.backward()
        optimizer.step()
"""


def card(limit):
    return ["--gpu", "l4", "--gpu-limit", limit, "--no-advice"]


def remedies(result):
    return {remedy["name"]: remedy for remedy in result.json["results"][0]["remedies"]}


def assert_by_hand(memfit, options, command, remedy, step=1):
    """The promised size fits, with the same peak, and the next doesn't."""
    largest = remedy["largest"]
    sizes = ["--min", largest, "--max", largest + step, "--multiple-of", step, "--headroom", 0]
    [answer] = memfit("fit", *options, *sizes, *command, code=0).json["results"]
    assert (answer["largest"], answer["limited_by"]) == (largest, "gpu"), remedy["name"]
    peaks = [
        next(it["gpus"][0]["peak_allocated_bytes"] for it in trials if it["batch"] == largest)
        for trials in (answer["trials"], remedy["trials"])
    ]
    assert peaks[0] == pytest.approx(peaks[1], rel=0.001), remedy["name"]


@pytest.mark.full
@pytest.mark.long
def test_in_a_plain_loop_each_change_by_hand_gives_the_promised_size(memfit, gpt):
    # Without a fused optimizer, its update alone is too large for the card.
    options = [*card("1290MiB"), "--multiple-of", 2]
    command = [*gpt, "--width=1024", "--layers=5", "--batch={batch}"]
    result = memfit("fit", *options, "--what-if", *command, code=1)
    found = remedies(result)
    assert list(found) == [*ALONE, TOGETHER]
    assert {remedy["status"] for remedy in found.values()} == {"measured"}
    assert [name for name, it in found.items() if it["largest"]] == [*ALONE[2:], TOGETHER]
    assert found["mixed_precision"]["needed_bytes"] > 1290 << 20
    for name in (*ALONE[2:], TOGETHER):
        assert_by_hand(memfit, options[:-2], [*command, "--with", name], found[name], step=2)
    words = " ".join(result.out.split())
    assert all(found[name][part] in words for name in ALONE[2:] for part in ("change", "cost"))


@pytest.mark.long
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("framework", ["trainer", "accelerate", "lightning"])
def test_each_framework_is_told_its_own_option_which_gives_the_promised_size(memfit, framework):
    command = ["--", PYTHON, FRAMEWORKS, framework, "{batch}"]
    found = remedies(memfit("fit", *card("3GiB"), "--what-if", *command, code=0))
    assert list(found) == [*ALONE[:2], ALONE[3], TOGETHER]
    option = {"trainer": "bf16=True", "accelerate": '="bf16"', "lightning": '="bf16-mixed"'}
    assert option[framework] in found["mixed_precision"]["change"]
    for remedy in found.values():
        assert_by_hand(memfit, card("3GiB"), [*command, remedy["change"]], remedy)


@pytest.mark.long
def test_the_trainer_is_told_to_fuse_its_optimizer(memfit):
    command = ["--", PYTHON, FRAMEWORKS, "trainer", "{batch}"]
    fused = remedies(memfit("fit", *card("1560MiB"), "--what-if", *command, code=1))[ALONE[2]]
    assert 'optim="adamw_torch_fused"' in fused["change"]
    assert_by_hand(memfit, card("1560MiB"), [*command, fused["change"]], fused)


def test_a_remedy_that_did_not_take_effect_is_never_said_to_gain_nothing(memfit):
    options = [*card("2GiB"), "--multiple-of", 2048, "--steps", 3, "--what-if"]
    result = memfit("fit", *options, *python(PLAIN, "{batch}"), code=0)
    found = remedies(result)
    assert {"activation_checkpointing", "optimizer_8bit"} <= found.keys()
    for remedy in found.values():
        assert (remedy["status"], remedy["largest"], len(remedy["trials"])) == (
            "no_effect",
            None,
            1,
        )
    assert "Linear has no checkpointing" in found["activation_checkpointing"]["reason"]
    assert "didn't take effect" in result.out and "no gain" not in result.out
    skipped = result.json["results"][0]["skipped_remedies"]
    assert {"name": "mixed_precision", "reason": "it is in use"} in skipped


@pytest.mark.long
def test_on_an_old_pytorch_without_bitsandbytes_the_others_are_still_measured(memfit, gpt):
    command = ["--", python_with_torch("2.5"), gpt[-1], "--width=1024", "--batch={batch}"]
    found = remedies(memfit("fit", *card("2GiB"), "--what-if", *command, code=0))
    assert "pip install bitsandbytes" in found.pop("optimizer_8bit")["reason"]
    assert len(found) == 3
    for name, remedy in found.items():
        assert_by_hand(memfit, card("2GiB"), [*command, "--with", name], remedy)
