"""The search for a callable. Most steps here take plain bytes, since they start without PyTorch."""

import atexit
import functools
import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import pytest

import memfit as library
from memfit import compat
from support import GIB, MIB, PYTHON


def hold(size):
    block = b"x" * size
    time.sleep(0.05)  # Long enough for a watchdog's sample, where there is no cgroup.
    return len(block)


def test_a_closure_is_searched_and_the_callers_state_is_untouched(capsys):
    calls = []

    def step(batch):
        calls.append(hold(batch * 50 * MIB))

    found = library.fit(step, limit="300MiB", headroom=0.2, steps=1, log=True)
    assert (found.largest, found.recommended, found.limited_by, calls) == (5, 4, "host", [])
    assert {(5, "ok"), (6, "oom")} <= {(trial.batch, trial.outcome) for trial in found.trials}
    assert "fit: batch 6 oom" in capsys.readouterr().out
    assert "largest 5, recommended 4, limited by RAM" in repr(found)
    assert library.fit(step, limit=300 * MIB, copies=2, steps=1).largest == 2


def test_a_length_that_the_step_rejects_is_its_limit():
    def step(length):
        assert length <= 512, "too few positions"
        hold(length * MIB // 8)

    found = library.fit(step, search="length", multiple_of=256, steps=1)
    assert (found.largest, found.limited_by, found.fewest_ranks) == (512, "rejected", None)
    assert "too few positions" in found.caveats["size_rejected"] and "batch" not in repr(found)


@pytest.mark.long
def test_a_step_is_searched_for_its_fewest_gpus_and_with_remedies():
    def step(ranks):
        import torch

        assert os.environ["WORLD_SIZE"] == str(ranks)
        model = torch.nn.Linear(1 << 16, (1 << 16) // ranks, device="cuda")
        optimizer = torch.optim.Adam(model.parameters())
        model(torch.ones(1 << 16, device="cuda")).sum().backward()
        optimizer.step()

    # Of 16 GiB of weights, Adam's update holds 5 copies, a fused one 4, and an 8-bit one 2.5.
    found = library.fit(step, gpu="l4", gpu_limit="17GiB", search="ranks", what_if=True, steps=1)
    remedies = {remedy.name: remedy.largest for remedy in found.remedies}
    assert (found.fewest_ranks, remedies["fused_optimizer"], remedies["optimizer_8bit"]) == (
        8,
        4,
        4,
    )


def test_nothing_fitting_is_an_error():
    with pytest.raises(library.DoesNotFitError, match=r"even batch 2 doesn't fit.*It needs 2"):
        library.fit(lambda batch: hold(batch * 100 * MIB), limit="100MiB", min=2, steps=1)


def test_an_error_in_a_trial_comes_back_with_its_traceback():
    def look_up(batch):
        return {}[f"key {batch}"]

    with pytest.raises(library.TrialError, match=r"(?s)KeyError: 'key 1'.*Traceback.*in look_up"):
        library.fit(look_up)


def test_a_hang_is_a_timeout():
    with pytest.raises(library.TrialError, match="raise timeout") as raised:
        library.fit(lambda batch: threading.Event().wait(), timeout=0.5)
    assert raised.value.kind == "timeout"


class AbortsWhenFreed:
    def __del__(self, abort=os.abort):
        abort()


@pytest.mark.parametrize("trouble", ["abort", "pool"])
def test_a_trial_that_has_passed_is_not_failed_by_pythons_shutdown(tmp_path, trouble):
    left = tmp_path / "left"

    def step(batch):
        left.touch()
        atexit.register(left.unlink)
        if trouble == "abort":
            os.kept = AbortsWhenFreed()
        else:
            os.kept = ProcessPoolExecutor(1)
            os.kept.submit(print).result()

    assert library.fit(step, max=1, steps=1, timeout=60).largest == 1
    assert not left.exists()


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


@pytest.mark.parametrize("held", [threading.Lock(), Unloadable()], ids=["sending", "arriving"])
def test_a_callable_that_cannot_be_sent_is_named(held):
    with pytest.raises(library.ArgumentError, match=r"^step can't be sent"):
        library.fit(lambda batch: held)


@pytest.mark.parametrize(
    "options",
    [
        *({"headroom": 10}, {"gpu": "t5"}, {"limit": "3 furlongs"}, {"limit": -1}, {"max": 2.5}),
        *({"min": 9, "max": 8}, {"copies": 0}, {"timeout": -1}, {"steps": 0}, {"group": "world"}),
    ],
    ids=str,
)
def test_a_bad_option_is_named(options):
    with pytest.raises(library.ArgumentError, match=f"^{next(iter(options))}"):
        library.fit(print, **options)


def test_ctrl_c_ends_the_search_and_its_trial(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    source = """
        import memfit, os, time
        def step(batch):
            pipe = open("pipe", "w")
            print(os.getpid(), file=pipe, flush=True)
            time.sleep(600)
        memfit.fit(step)
    """
    (tmp_path / "temporary").mkdir()
    environment = {**os.environ, "TMPDIR": str(tmp_path / "temporary")}
    command = [PYTHON, "-c", textwrap.dedent(source)]
    caller = subprocess.Popen(
        command,
        cwd=tmp_path,
        env=environment,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with open(tmp_path / "pipe") as pipe:
        pipe.readline()
        caller.send_signal(signal.SIGINT)
        assert pipe.read() == ""
    assert caller.communicate()[1].endswith(b"KeyboardInterrupt\n")
    assert list((tmp_path / "temporary").iterdir()) == []


@pytest.mark.full
def test_a_model_is_searched_on_a_virtual_gpu():
    import torch

    model = torch.nn.Linear(8, 8)
    optimizer, row = torch.optim.AdamW(model.parameters()), model.weight.detach()[0]
    before = row.clone()

    packed = torch.ones(3).to(torch.float8_e4m3fn)

    def step(batch):
        assert packed.float().tolist() == [1, 1, 1]
        assert model.weight.is_cuda or row.data_ptr() == model.weight.data_ptr()
        assert row.equal(before)
        model.cuda()(torch.ones(batch, 8, device="cuda")).sum().backward()
        optimizer.step()
        torch.empty(batch * 5 * GIB, dtype=torch.uint8, device="cuda")

    found = library.fit(step, gpu="t4", min=2, max=3)
    assert (found.largest, found.limited_by) == (2, "gpu")
    assert 10 * GIB < found.trials[0].peak_gpu_bytes < 10.5 * GIB
    assert not model.weight.is_cuda and model.weight.grad is None and row.equal(before)


def in_a_group_up_to(most):
    def step(batch):
        import torch.distributed

        assert 12 % batch == 0 and torch.distributed.get_world_size() == 1
        torch.distributed.all_reduce(torch.ones(1))
        torch.empty(1 if batch <= most else 1 << 60, dtype=torch.uint8)

    return step


def test_compat_finds_the_largest_divisor_inside_a_process_group():
    assert compat.find_minibatch_size_isolated(in_a_group_up_to(5), 2, 12, device="cpu") == 4


@pytest.mark.full
def test_compat_takes_the_whole_batch_if_it_fits_and_raises_if_nothing_does():
    assert compat.find_minibatch_size_isolated(in_a_group_up_to(12), 1, 12) == 12
    with pytest.raises(RuntimeError, match="even batch 1 doesn't fit"):
        compat.find_minibatch_size_isolated(in_a_group_up_to(0), 1, 12)


@pytest.mark.full
@pytest.mark.long
def test_compats_copies_share_the_gpus(memfit):
    script = memfit.script("""
        import torch
        from memfit.compat import find_minibatch_size_isolated as find

        def step(batch):
            torch.distributed.all_reduce(torch.ones(1, device="cuda"))
            torch.empty(batch * 3 << 30, dtype=torch.uint8, device="cuda")

        print([find(step, 2, 4), find(step, 3, 4), find(step, 3, 4, devices=[1], device="cuda")])
    """)
    assert memfit("run", "--gpu", "2xt4", "--", PYTHON, script).printed_json() == [4, 2, 1]


RANKS = """
    import json, os, time
    import torch, torch.distributed as dist
    import memfit

    dist.init_process_group("gloo")
    rank, world, said = dist.get_rank(), dist.group.WORLD, {}

    def step(batch):
        assert os.environ["WORLD_SIZE"] == "1"
        block = b"x" * (batch * 50 << 20)
        time.sleep(0.05)

    found = memfit.fit(step, limit=["400MiB", "200MiB"][rank], steps=1, group=world)
    said["found"] = [found.largest, found.recommended, found.rank]
    try:
        memfit.fit(lambda batch: 1 / (1 - rank), max=1, group=world)
    except memfit.TrialError as error:
        said["error"] = str(error)

    model = torch.nn.Linear(1, 1)
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    said["refusals"] = []
    for module, independent in [(wrapped, True), (model, False), (model, True)]:
        try:
            memfit.MicroBatcher(module, module, independent=independent)
        except memfit.Error as error:
            said["refusals"].append(str(error))
    print(json.dumps(said))
"""


@pytest.fixture(scope="module")
def ranks():
    """What each of two real gloo ranks on loopback found."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
    environments = [{**os.environ, **shared, "WORLD_SIZE": "2", "RANK": rank} for rank in "01"]
    command = [PYTHON, "-c", textwrap.dedent(RANKS)]
    started = [subprocess.Popen(command, env=it, stdout=subprocess.PIPE) for it in environments]
    try:
        return [json.loads(process.communicate()[0].splitlines()[-1]) for process in started]
    finally:
        for process in started:
            process.kill()


def test_ranks_agree_on_the_smallest_batch(ranks):
    assert [said["found"] for said in ranks] == [[3, 3, 1]] * 2


def test_one_ranks_failure_is_raised_on_all(ranks):
    assert ranks[0]["error"] == ranks[1]["error"]
    assert "ZeroDivisionError" in ranks[0]["error"] and "(on rank 1)" in ranks[0]["error"]


def test_recovery_is_refused_where_it_could_hang_other_ranks(ranks):
    wrapped, plain = ranks[1]["refusals"]
    assert "DistributedDataParallel" in wrapped and "independent=True" in plain


async def awaits(batch):
    hold(batch * GIB)


def yields(batch):
    yield hold(batch * GIB)


async def yields_asynchronously(batch):
    yield hold(batch * GIB)


@pytest.mark.parametrize(
    ("step", "named"),
    [
        (awaits, "coroutine"),
        (yields_asynchronously, "async_generator"),
        (functools.partial(yields), "generator"),
        (lambda batch: yields(batch), "generator"),
        (lambda batch: map(hold, [batch * GIB]), "map"),
    ],
)
def test_a_callable_that_puts_its_work_off_is_an_error(step, named):
    with pytest.raises(library.ArgumentError, match=f"(?s)a {named} object.*hint: run it"):
        library.fit(step, limit="200MiB", max=4)


@pytest.mark.parametrize(
    "step",
    [
        lambda batch: sys.exit(0),
        lambda batch: os._exit(0),
        lambda batch: os.execvp("true", ["true"]),
        lambda batch: sys.exit() if batch > 2 else hold(batch * MIB),
    ],
)
def test_a_callable_that_ends_its_process_is_an_error(step):
    with pytest.raises(library.TrialError, match="ended its process in place of returning"):
        library.fit(step, limit="200MiB", max=4)


def test_a_callable_may_silence_its_output():
    def step(batch):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        hold(batch * 100 * MIB)

    assert library.fit(step, limit="300MiB", max=4).largest == 2
