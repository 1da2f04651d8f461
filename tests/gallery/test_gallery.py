"""The scripts in examples/gallery, each against what follows from first principles.

In float32, weights, gradients and Adam's two moments take 16 bytes a parameter, and its step takes
4 more for a temporary. With a small batch, that is nearly all of the peak.
"""

import re

import pytest

from support import MIB, PYTHON, ROOT

ADAM = 20


def on(card):
    """`scripts/bench gallery` runs every script on a T4."""
    return pytest.mark.parametrize("card", [card])


@pytest.fixture
def run(memfit, card):
    def run(script, *arguments, doubts=()):
        """Run a script to its end. It may leave no file, and no doubt about values but these."""
        command = (PYTHON, ROOT / "examples" / "gallery" / script, *arguments)
        result = memfit("run", "--gpu", card, "--", *command, code=0)
        assert result.json["outcome"] == "ok"
        kinds = {kind for kind in result.caveats() if kind.startswith(("unknown", "agent", "miss"))}
        assert kinds <= set(doubts), result.caveats()
        assert not list(memfit.folder.iterdir())
        result.peak = result.json["gpus"][0]["peak_allocated_bytes"]
        return result

    return run


def assert_adds_up(result, size):
    """Past the size, there is only room for a small batch, cuBLAS's workspaces and rounding."""
    assert size <= result.peak <= size * 1.02 + 70 * MIB


def linear(inputs, outputs):
    return (inputs + 1) * outputs


@on("t4")
def test_a_scaled_fp16_loop_takes_its_steps(run):
    result = run("fp16_loop.py", "--batch-size", 1, "--length", 16)
    assert_adds_up(result, ADAM * 124_439_808)
    assert result.json["steps"] == 3
    assert result.out.count("loss 0.500, norm 0.500, scale 65536") == 3


@on("h100")
def test_a_data_loaders_labels_arrive_through_workers_and_pinned_memory(run):
    result = run("data_loader.py", "--batch-size", 10)
    assert_adds_up(result, 12 * (linear(3072, 8192) + linear(8192, 10)))
    assert result.out.count(f"examples by class {[3] * 10}") == 2


@on("t4")
def test_trainer_accumulates_evaluates_and_saves_nothing(run):
    result = run("trainer.py")
    parameters, logits = 81_912_576, 8 * 129 * 50_257 * 4
    # The loss needs the logits, their log-softmax, and a gradient for each.
    assert 16 * parameters + 2 * logits < result.peak < ADAM * parameters + 6 * logits
    assert (result.json["steps"], result.json["evaluated"]) == (3, True)
    assert "to [8, 129]" in result.caveats()["varying_shapes"]


@pytest.mark.full
@on("h100")
def test_accelerate_steps_once_for_two_batches(run):
    result = run("accelerate_loop.py", "--batch-size", 2, "--length", 16)
    assert_adds_up(result, ADAM * 109_483_778)
    assert (result.json["steps"], result.json["batches"]) == (3, 6)
    assert f"after {3 * (16 + 15 + 14 + 13)} tokens" in result.out


@pytest.mark.full
@on("t4")
def test_lightning_trains_and_validates(run):
    result = run("lightning_module.py")
    assert_adds_up(result, ADAM * 2 * linear(4096, 4096))
    assert (result.json["steps"], result.json["evaluated"]) == (6, True)


@pytest.mark.full
@on("t4")
def test_lora_on_a_7b_llama_needs_state_only_for_its_adapters(run):
    result = run("lora.py", "--length", 16)
    assert_adds_up(result, 2 * 6_738_415_616 + 12 * 32 * 2 * 8 * (4096 + 4096))
    assert result.json["host"]["peak_bytes"] < 2048 * MIB


@pytest.mark.full
@on("h100")
def test_checkpointing_keeps_one_layers_activations_in_place_of_twelve(run):
    kept, plain = run("checkpointing.py").peak, run("checkpointing.py", "--no-checkpointing").peak
    weights_and_state, hidden = 12 * 12 * 3_152_384, 16 * 512 * 512 * 4
    # A layer keeps its four times wider feed-forward twice, and six other hidden states or more.
    assert plain > weights_and_state + 12 * 14 * hidden
    assert 12 * hidden < kept - weights_and_state < (plain - weights_and_state) / 4


@pytest.mark.full
@on("h100")
def test_every_expert_has_gradients_and_state(run):
    small = ("--batch-size", 1, "--length", 32, "--experts", "eager")
    result = run("mixture_of_experts.py", *small, doubts=["unknown_shape", "unknown_branch"])
    layer = 8 * 3 * 1024 * 3584 + 4 * 1024 * 1024
    assert_adds_up(result, ADAM // 2 * (4 * layer + 2 * 32_000 * 1024))
    assert "mixture_of_experts.py:" in result.caveats()["unknown_shape"]


@pytest.mark.full
@pytest.mark.long
@on("h100")
def test_generate_runs_to_its_limit_and_its_cache_grows_with_the_length(run):
    short, long = (
        run("generate.py", "--new-tokens", n, doubts=["unknown_branch"]) for n in (8, 72)
    )
    assert "generated 72 tokens" in long.out
    keys_and_values = 2 * 16 * 8 * 2048 * 2
    assert long.peak - short.peak == pytest.approx(64 * keys_and_values, rel=0.2)
    assert "generate.py:" in long.caveats()["unknown_branch"]


@pytest.mark.full
@on("t4")
def test_a_cnn_keeps_the_output_of_each_convolution(run):
    parameters, outputs = 25_557_032, 32 * 11_113_984 * 4
    # Batch normalisation keeps those, and ReLU about as much again.
    assert 8 * parameters + 1.8 * outputs < run("cnn.py").peak < 12 * parameters + 2.5 * outputs


@pytest.mark.full
@on("t4")
def test_an_lstm_gets_the_true_lengths_of_its_sequences(run):
    result = run("lstm.py", "--batch-size", 4)
    parameters = 10_000 * 1024 + 2 * 8 * linear(1024, 1024) + linear(1024, 10_000)
    assert_adds_up(result, ADAM * parameters)
    assert result.out.count(f"over {100 + 90 + 80 + 70} tokens") == 3


@pytest.mark.full
@pytest.mark.long
@on("h100")
def test_a_unet_trains_and_samples(run):
    result = run("diffusion.py", "--batch-size", 1)
    assert_adds_up(result, ADAM * int(re.search(r"(\d+) parameters", result.out)[1]))
    assert "[750, 500, 250, 0]" in result.out


@pytest.mark.full
@pytest.mark.long
@on("h100")
def test_compiling_fuses_activations_away(run):
    compiled, eager = run("compiled.py"), run("compiled.py", "--mode", "eager")
    weights_and_state, widened = 12 * 2 * 1024 * (8192 + 4096), 16 * 512 * 8192 * 4
    assert weights_and_state + 2 * widened < compiled.peak < eager.peak - widened
    assert "compiled" in compiled.caveats()


@pytest.mark.full
@on("t4")
def test_qlora_holds_its_weights_in_four_bits(run):
    loaded = int(re.search(r"loaded into (\d+) bytes", run("qlora.py").out)[1])
    embeddings, others = 49_152 * 576, 106_168_320
    assert loaded == pytest.approx(2 * embeddings + others / 2, rel=0.05)


@pytest.mark.full
@on("h100")
def test_replaying_a_cuda_graph_allocates_nothing(run):
    result = run("cuda_graphs.py")
    held = set(map(int, re.findall(r"(\d+) bytes allocated", result.out)))
    assert len(held) == 1
    assert held.pop() == pytest.approx(16 * (linear(4096, 8192) + linear(8192, 1024)), rel=0.02)
    assert "cuda_graphs" in result.caveats()
