"""Jobs that fail for well-known reasons: the cause is named, and the first advice mends them."""

import re

import pytest

from support import GIB, MIB, PYTHON

EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}


@pytest.fixture
def troubled(memfit, jobs):
    def run(trouble, *arguments, on="--gpu=t4", python=PYTHON, **options):
        return memfit("run", on, "--", python, jobs("troubled"), trouble, *arguments, **options)

    return run


def advice(result):
    return result.json["diagnosis"]["advice"]


def sizes(text):
    units = {"KiB": 1 << 10, "MiB": MIB, "GiB": GIB}
    return [float(number) * units[unit] for number, unit in re.findall(r"([\d.]+) (.iB)", text)]


def test_a_fragmented_card_is_one_sum_and_fits_with_expandable_segments(troubled):
    failed = troubled("fragmented", code=1)
    found, [parts] = failed.json["diagnosis"], failed.json["breakdowns"]
    assert found["cause"] == "fragmentation"
    assert "expandable_segments:True" in found["advice"][0]
    tensors, cache, outside, asked, whole, excess, card = sizes(found["summary"])
    assert tensors + cache + outside + asked == pytest.approx(whole, abs=0.01 * GIB)
    assert whole - card == pytest.approx(excess, abs=0.01 * GIB)
    assert outside == parts["overhead_bytes"]
    lines = failed.err[failed.err.index("\nmemfit: ") + 1 :].splitlines()
    assert "doesn't fit" in lines[0]
    assert "Doesn't fit" in lines[-1]
    troubled("fragmented", env=EXPANDABLE, code=0)


def case(trouble, phase, words, *marks):
    return pytest.param(trouble, phase, words, id=trouble, marks=marks)


@pytest.mark.parametrize(
    ("trouble", "phase", "words"),
    [
        case("trainer_logits", "evaluation", "eval_accumulation_steps", pytest.mark.long),
        case("kept_outputs", "evaluation", "from its earlier batches"),
        case("evaluation_with_gradients", "evaluation", "torch.no_grad()", pytest.mark.long),
        case("summed_losses", "forward", "backward() after each", pytest.mark.long),
        case("data_on_the_gpu", "optimizer", "as a data set would be", pytest.mark.long),
        case("checkpointed_training", "forward", "Lower the batch size", pytest.mark.long),
        case("attention", None, "math kernel"),
        case("attention_then_another", None, "math kernel", pytest.mark.long),
        case("large_model", "forward", "no batch size fits. Train fewer weights", pytest.mark.long),
        case("no_optimizer", "forward", "inference_mode", pytest.mark.long),
        case("generation", "generation", "The KV cache held", pytest.mark.full),
    ],
)
def test_the_first_advice_names_the_cause_and_mends_the_job(troubled, trouble, phase, words):
    failed = troubled(trouble, code=1)
    assert failed.json["breakdowns"][0]["phase"] == phase
    assert words in advice(failed)[0]
    assert "agent_fault" not in failed.caveats()
    troubled(trouble, "--mended", code=0)


@pytest.mark.full
def test_known_causes_are_named_on_every_pytorch(troubled, any_python):
    assert "math kernel" in advice(troubled("attention", python=any_python))[0]
    assert "from its earlier batches" in advice(troubled("kept_outputs", python=any_python))[0]


def test_a_search_says_that_the_evaluation_is_what_does_not_fit(memfit, jobs):
    job = [PYTHON, jobs("troubled"), "large_evaluation", "--batch={batch}"]
    result = memfit("fit", "--gpu=t4", "--", *job, code=1)
    first, *_, last = result.out.splitlines()
    for line in (first, last):
        assert line.startswith("The evaluation doesn't fit, though training would")
    assert "Lower the evaluation's batch size" in " ".join(result.out.split())
    assert "the backward pass" not in result.out


def test_a_peak_in_an_evaluation_is_put_down_to_it(troubled):
    [parts] = troubled("large_evaluation", "--mended", code=0).json["breakdowns"]
    assert (parts["moment"], parts["phase"], parts["step"]) == ("peak", "evaluation", 3)


def test_a_save_is_a_phase(troubled):
    failed = troubled("saving", code=1)
    assert failed.json["breakdowns"][0]["phase"] == "save"
    assert "while saving" in advice(failed)[0]


def test_create_graph_is_named_with_its_line(troubled, jobs):
    failed = troubled("create_graph", code=1)
    [growth] = failed.json["growth"]
    assert growth["line"] == jobs.line("troubled", "loss.backward(create_graph")
    assert "torch.autograd.grad" in advice(failed)[0]
    assert "create_graph=True" in failed.err
    assert ".item()" not in failed.err
    assert troubled("create_graph", "--mended", code=0).json["growth"] == []


@pytest.mark.full
def test_workers_that_copy_a_list_are_blamed(troubled):
    failed = troubled("workers", on="--limit=1100MiB")
    assert "copy-on-write" in advice(failed)[0]
    assert "`Paths.rows`" in advice(failed)[0]
    troubled("workers", "--mended", on="--limit=1100MiB", code=0)


def test_nothing_is_advised_that_is_in_use(troubled):
    failed = troubled("frugal", env=EXPANDABLE, code=1)
    assert failed.json["breakdowns"][0]["quantized_bytes"] == 4 * GIB
    assert "Lower the batch size" in advice(failed)[0]
    for used in ("bf16", "LoRA", "uantize", "checkpointing", "expandable"):
        assert used not in " ".join(advice(failed))
    mixed = " ".join(advice(troubled("autocast", code=1)))
    assert "checkpointing" in mixed
    assert "autocast" not in mixed


def test_a_card_has_one_name_whatever_the_job_calls_it(memfit, jobs):
    job = ["env", "CUDA_VISIBLE_DEVICES=1", PYTHON, jobs("troubled"), "fragmented"]
    result = memfit("run", "--gpu=2xt4", "--", *job, code=1).json
    assert result["diagnosis"]["device"] == result["breakdowns"][0]["gpu"] == 1
    assert "on GPU 1:" in result["diagnosis"]["summary"]
