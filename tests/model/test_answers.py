"""`memfit model` on folders that hold a config and nothing else."""

import ast
import re

import pytest

from support import PYTHON, ROOT

JOBS = ROOT / "tests" / "model" / "jobs"
SOURCES = ROOT / "crates" / "memfit" / "src" / "pretrained" / "python"
ODD_NAME = 'a "b" {batch} $(id) \\ \x1b[2J\né'


def by_card(result):
    return {answer["gpu"]: answer for answer in result.json["results"]}


def gpu_at(answer, batch):
    return next(trial for trial in answer["trials"] if trial["batch"] == batch)["gpus"][0]


def test_each_card_gets_a_row_in_its_own_precision(memfit, folder):
    cards = ["--gpu", "t4,v100-32gb,l4", "--gpu-limit", "2GiB", "--no-advice"]
    name = folder(ODD_NAME)
    result = memfit("model", name, "--task", "lora", "--length", 2100, *cards, code=0)
    answers = by_card(result)
    assert list(answers) == ["t4", "v100-32gb", "l4"]
    for card, precision in (("t4", "fp16"), ("l4", "bf16")):
        answer = answers[card]
        outcomes = {trial["batch"]: trial["outcome"] for trial in answer["trials"]}
        largest = answer["largest"]
        assert (outcomes[largest], outcomes[largest + 1]) == ("ok", "oom")
        assert answer["coverage"]["largest_input"] == [largest, 2100]
        assert answer["coverage"]["end"] and answer["variant"] == {"precision": precision}
        assert re.search(rf"^{card} +2.00 GiB +{precision} +{largest} .* fits", result.out, re.M)
    assert answers["v100-32gb"]["failure"]["kind"] == "unsupported"
    assert re.search(r"^v100-32gb .* can't run", result.out, re.M)
    assert result.err.count("\nerror:") == 1 and "Traceback" not in result.err

    words = " ".join(result.out.split())
    for stated in ("rank 16 on down_proj, gate_proj", "AdamW", "checkpointing", "sdpa"):
        assert stated in words
    assert "beyond the model's 2048 positions" in words
    assert result.json["model"]["name"] == name and "\x1b" not in result.out + result.err
    assert [path.name for path in (memfit.folder / name).iterdir()] == ["config.json"]


def test_the_printed_script_holds_the_name_as_text(memfit, folder):
    name = folder(ODD_NAME, max_position_embeddings=512)
    printing = memfit.start("model", name, "--print-script")
    script, notes = printing.communicate()
    assert printing.returncode == 0 and "no weights" in notes
    constants = {
        statement.targets[0].id: statement.value.value
        for statement in ast.parse(script).body
        if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Constant)
    }
    assert (constants["MODEL"], constants["LENGTH"]) == (name, 512)
    assert constants["TRUST_REMOTE_CODE"] is False and script.isascii()


@pytest.mark.full
@pytest.mark.long
def test_the_usual_cards_count_the_whole_cache_and_never_offload(memfit, folder):
    heads = {"num_attention_heads": 32, "head_dim": 256, "num_key_value_heads": 32}
    name = folder(**heads, num_hidden_layers=8, vocab_size=4_000_000, hidden_size=2048)
    result = memfit("model", name, "--max", 1, code=0)
    answers = by_card(result)
    assert [card for card, it in answers.items() if not it["largest"]] == ["t4", "rtx4090"]
    assert len(answers) == 6 and all(answer["trials"] for answer in answers.values())
    weights, cache = result.json["model"]["parameters"] * 2, 2 * 8 * 32 * 256 * 2048 * 2
    beyond_weights = gpu_at(answers["h100"], 1)["peak_allocated_bytes"] - weights
    assert cache <= beyond_weights < 2 * cache
    assert re.search(r"^rtx4090 .* doesn't fit: batch 1 needs 3\d\.\d\d GiB", result.out, re.M)


@pytest.mark.full
def test_an_empty_checkpoint_gives_the_peaks_of_the_real_one(memfit):
    job = [PYTHON, "-B", JOBS / "real_and_empty.py", SOURCES]
    (memfit.folder / "checkpoints").mkdir()
    # Threads would load the weights in another order each time.
    env = {"HF_DEACTIVATE_ASYNC_LOAD": "1"}
    result = memfit("run", "--gpu", "h100", "--keep", "checkpoints", "--", *job, env=env, code=0)
    peaks = result.printed_json()
    assert len(peaks) == 8
    for case, (real, empty) in peaks.items():
        assert real == empty, case
    llama = {task: peaks[f"llama {task}"][0] for task in ("infer", "lora", "qlora", "full")}
    assert llama["infer"] < llama["lora"] < llama["full"] and llama["qlora"] < llama["lora"]


@pytest.mark.full
@pytest.mark.long
def test_the_longest_context_is_found_for_each_batch_within_the_models_positions(memfit, folder):
    options = ["--gpu", "l4", "--gpu-limit", "2GiB", "--no-advice", "--vary", "batch=1,4"]
    result = memfit("model", folder(), "--task", "lora", "--search", "length", *options, code=0)
    one, four = result.json["results"]
    assert (one["largest"], one["limited_by"], four["limited_by"]) == (2048, "max", "gpu")
    assert four["coverage"]["largest_input"] == [4, four["largest"]] and four["largest"] % 256 == 0
    assert re.search(r" 1 +2048 .* limited by the model's positions\n.* 4 ", result.out)


@pytest.mark.long
@pytest.mark.parametrize(
    ("task", "fewest"), [("infer", 2), ("qlora", 1), ("lora", 2), ("full", 24)]
)
def test_the_fewest_gpus_hold_the_weights_and_their_state(memfit, folder, task, fewest):
    """13B parameters take 24 GiB in bf16, and 200 GiB with fp32 gradients and moments.

    Each rank also holds a layer's gathered weights and whole gradients, about 10 GiB.
    """
    name = folder(hidden_size=8192, intermediate_size=32768, num_hidden_layers=12)
    options = ["--task", task, "--length", 512, "--gpu", "l4", "--search", "ranks"]
    result = memfit("model", name, *options, code=0)
    print(result.out)
    assert result.json["results"][0]["fewest_ranks"] == fewest and "fewest GPUs" in result.out
