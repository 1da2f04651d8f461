"""`--time`, with real PyTorch on the virtual GPU. benches/accuracy has the measured cases."""

import json
import subprocess
from pathlib import Path

import pytest

from support import PYTHON, python

JOB = Path(__file__).parent / "jobs" / "products.py"
#: Four products forward, and seven backward, since the input needs no gradient.
FLOPS = 11 * 2 * 16 * 1024 * 4096**2


def rates(card):
    listed = json.loads(subprocess.check_output(["memfit", "cards", "--json"]))["cards"]
    return next(it["rates"] for it in listed if it["name"] == card)


def timed(memfit, *arguments, on=("--gpu=a100-80gb",), interpreter=PYTHON):
    return memfit("run", "--time", *on, "--", interpreter, JOB, *arguments, code=0)


def check_products(memfit, interpreter):
    result = timed(memfit, interpreter=interpreter)
    timing = result.json["timing"]
    least = FLOPS / rates("a100-80gb")["fp16_gflops"] / 1e9
    assert least < timing["work"]["products"] < 1.1 * least
    assert timing["range_seconds"][0] < timing["step_seconds"] < timing["range_seconds"][1]
    assert timing["samples_per_second"] == pytest.approx(16 / timing["step_seconds"])
    assert timing["bound"] == "arithmetic"
    assert result.printed_json() == pytest.approx(timing["step_seconds"], rel=0.02)
    assert "loading data" in result.caveats()["time_estimate"]
    assert "samples a second" in result.err


def test_a_step_costs_its_products_and_the_scripts_own_events_agree(memfit):
    check_products(memfit, PYTHON)


@pytest.mark.full
def test_a_step_is_priced_on_every_pytorch(memfit, any_python):
    check_products(memfit, any_python)


def test_a_small_job_is_bound_by_the_host_until_it_is_a_graph(memfit):
    small = ("--batch=1", "--width=64")
    eager, graph = (timed(memfit, *small, *more).json["timing"] for more in ([], ["--with=graph"]))
    assert eager["bound"] == "host"
    assert graph["work"]["products"] == pytest.approx(eager["work"]["products"])
    assert graph["step_seconds"] < eager["step_seconds"] / 2


def test_slow_links_bind_a_job_and_every_ranks_samples_count(memfit):
    timing = timed(memfit, "--batch=1", on=("--gpu=8xl40s", "--ranks=16")).json["timing"]
    assert timing["bound"] == "network"
    assert timing["samples_per_second"] == pytest.approx(16 / timing["step_seconds"])


def test_there_is_no_figure_if_what_cannot_be_priced_dominates(memfit):
    result = timed(memfit, "--with=fft")
    assert "timing" not in result.json
    assert "_fft_r2c" in result.caveats()["no_time"]


def test_without_a_virtual_card_the_time_is_measured(memfit):
    job = """
        import time, torch
        model = torch.nn.Linear(2, 2)
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(4):
            time.sleep(0.1)
            model(torch.ones(5, 2)).sum().backward()
            optimizer.step()
    """
    timing = memfit("run", "--time", *python(job), code=0).json["timing"]
    assert (timing["bound"], timing["steps"] > 0) == (None, True)
    assert timing["range_seconds"][0] >= 0.1
    assert timing["samples_per_second"] == pytest.approx(5 / timing["step_seconds"])


def test_a_search_names_the_fastest_and_the_cheapest(memfit):
    prices = ["--price=l4=0.2", "--price=h100=10", "--price=h200=10", "--samples=1M"]
    options = ["--gpu=l4,h100,h200", *prices, "--steps=3", "--no-advice", "--max=16", "--min=16"]
    result = memfit("fit", *options, "--", PYTHON, JOB, "--batch={batch}", code=0)
    small, large, _ = result.json["results"]
    for answer, price in ((small, 0.2), (large, 10)):
        hours = 1e6 / answer["timing"]["samples_per_second"] / 3600
        assert (answer["hours"], answer["cost"]) == pytest.approx((hours, hours * price))
    assert (result.json["choice"]["cheapest"], {*result.json["choice"]["fastest"]}) == ([0], {1, 2})
    *_, fastest, cheapest = result.out.splitlines()
    assert "too close to tell" in fastest
    assert "l4" in cheapest
    assert "No whole job on h200 or l4" in " ".join(result.out.split())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["fit", "--gpu=t4", "--price=h100=2"], "h100, which isn't searched"),
        (["fit", "--price=h100=2"], "h100, which isn't searched"),
        (["fit", "--gpu=t4", "--price=t4=2", "--price=t4=3"], "given twice"),
        (["fit", "--gpu=t4", "--price=t4=free"], "isn't a number"),
        (["fit", "--gpu=20GiB:8.6", "--time"], "has no rates"),
        (["run", "--gpu=20GiB:8.6", "--time"], "has no rates"),
        (["model", "--price=l4=1"], "l4, which isn't searched"),
    ],
)
def test_what_cannot_be_priced_is_refused_before_the_job_starts(memfit, arguments, words):
    assert words in memfit(*arguments, "--", "no-such-job", code=2).err


@pytest.mark.full
@pytest.mark.long
def test_a_measured_card_has_the_rates_of_the_card_that_was_measured(memfit):
    inner = ["memfit", "cards", "--measure", "--json=card.json"]
    options = ["--gpu=l40s", "--time", "--keep=card.json"]
    memfit("run", *options, "--", *inner, env={"MEMFIT_PYTHON": PYTHON}, code=0)
    measured = json.loads((memfit.folder / "card.json").read_text())["rates"]
    assert measured == pytest.approx(rates("l40s"), rel=0.08)
    assert timed(memfit, on=("--gpu=card.json",)).json["timing"]["bound"] == "arithmetic"


def test_a_triton_kernel_that_multiplies_in_a_helper_isnt_priced_by_its_bytes(memfit):
    script = memfit.script(
        """
        import sys, torch, triton, triton.language as language
        from triton.language import dot as product

        @triton.jit
        def squared(tile):
            return product(tile, tile)

        @triton.jit
        def multiplies(tile):
            language.store(tile, squared(language.load(tile)))

        @triton.jit
        def adds(tile):
            language.store(tile, language.load(tile) + 1)

        globals()[sys.argv[1]][(1,)](torch.empty(1 << 28, device="cuda"))
        """
    )
    adds, multiplies = (
        memfit("run", "--gpu=a100-80gb", "--time", "--", PYTHON, script, kernel, code=0)
        for kernel in ("adds", "multiplies")
    )
    assert adds.json["timing"]["bound"] == "memory"
    assert not multiplies.json.get("timing")


def test_an_autotuner_doesnt_repeat_a_kernel_whose_time_is_predicted(memfit):
    code = """
        import torch, triton.testing
        a, calls = torch.ones(2048, 2048, device="cuda"), []
        print(triton.testing.do_bench(lambda: calls.append(a @ a), 25, rep=100), len(calls))
        """
    done = memfit("run", "--gpu=a100-80gb", "--time", *python(code), code=0)
    milliseconds, calls = map(float, done.out.split())
    assert calls < 15
    assert 1 <= milliseconds / (2 * 2048**3 / rates("a100-80gb")["fp32_gflops"] / 1e6) < 1.6
