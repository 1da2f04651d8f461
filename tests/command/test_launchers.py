"""Real ranks on the CPU, under torchrun, with Gloo on the loopback interface."""

import json
import socket

import pytest

from support import MIB, PYTHON

TORCHRUN = [PYTHON, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]

TRAIN = """
    import os, signal, sys, torch
    rank, trouble = int(os.environ["RANK"]), sys.argv[1]
    if rank == 1 and trouble == "absent":
        signal.pause()
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    optimizer = torch.optim.SGD(model.parameters())
    ballast = torch.ones(rank * 200 << 18)
    for step in range(1000):
        output = model(torch.ones(8))
        if rank == 1 and step == 1 and trouble == "hungry":
            output.register_hook(lambda gradient: gradient * torch.ones(2 << 28).sum())
        output.sum().backward()
        optimizer.step()
"""

SEARCH = """
    import json, os, sys, torch, memfit
    torch.distributed.init_process_group("gloo")
    step = lambda batch: len(b"x" * (batch * 100 << 20))
    found = memfit.fit(step, limit=sys.argv[1], steps=1, group=torch.distributed.group.WORLD)
    print(json.dumps([found.largest, found.rank]))
    torch.optim.SGD([torch.ones(1)]).step()
    torch.distributed.destroy_process_group()
"""


@pytest.fixture
def port(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def two_ranks(memfit, port, *arguments):
    script = memfit.script(TRAIN)
    return ["--", *TORCHRUN, f"--master-port={port}", "--nproc-per-node=2", script, *arguments]


def test_each_rank_takes_its_steps_and_has_its_figure(memfit, port):
    run = memfit("run", "--steps", 3, *two_ranks(memfit, port, "none"), code=0).json
    light, heavy = (rank["peak_resident_bytes"] for rank in run["rank_processes"])
    assert (run["steps"], run["ranks"]) == (3, 2)
    assert heavy - light == pytest.approx(200 * MIB, rel=0.1)


def test_the_rank_that_runs_out_of_ram_is_named_and_its_port_is_freed(memfit, port, method):
    job = two_ranks(memfit, port, "hungry", "{batch}")
    result = memfit("run", "--limit", "2GiB", *job)
    assert (result.json["outcome"], result.json["diagnosis"]["rank"]) == ("oom", 1)
    assert "Rank 1" in result.err
    socket.create_server(("127.0.0.1", port)).close()


def test_a_killed_rank_is_named_whenever_the_kill_falls(memfit, needs_cgroup):
    rank = """
        import os, signal, sys, time
        if os.environ["RANK"] == "0":
            signal.pause()
        held = b"x" * (20 << 20)
        time.sleep(float(sys.argv[1]))
        b"x" * (100 << 20)
    """
    job = 'RANK=0 "$@" & RANK=1 "$@"; sleep 0.3; kill $!'
    command = ["--limit", "60MiB", "--", "sh", "-c", job, "sh", PYTHON, memfit.script(rank)]
    # These delays span the time between two looks at the job's processes.
    runs = [memfit("run", *command, 1 + hundredths / 100) for hundredths in range(0, 26, 2)]
    assert [run.json["diagnosis"]["rank"] for run in runs] == [1] * len(runs)


def test_a_port_in_use_is_not_lack_of_memory(memfit, port):
    with socket.create_server(("127.0.0.1", port)):
        result = memfit("fit", *two_ranks(memfit, port, "none", "{batch}"), code=3)
    assert "already in use" in result.err and "--standalone" in result.err


@pytest.mark.full
@pytest.mark.long
def test_a_rank_that_never_starts_is_a_timeout_with_the_figures_so_far(memfit, port):
    result = memfit("run", "--timeout", "60s", *two_ranks(memfit, port, "absent"), code=124)
    assert result.json["outcome"] == "timeout" and result.json["host"]["peak_bytes"] > 100 * MIB
    assert "rank 0 was waiting for others, such as rank 1," in result.err


@pytest.mark.full
def test_two_nodes_agree_on_the_smaller_batch_and_the_report_names_the_tighter(memfit, port):
    def start(node, limit, for_trials):
        torchrun = [*TORCHRUN, f"--master-port={port}", "--nnodes=2", f"--node-rank={node}"]
        options = ["--limit", limit, "--record", f"{node}.jsonl"]
        return memfit.start("run", *options, "--", *torchrun, "job.py", for_trials)

    memfit.script(SEARCH)
    nodes = [start(0, "4GiB", "650MiB"), start(1, "2GiB", "350MiB")]
    outputs = [node.communicate() for node in nodes]
    assert [json.loads(out or json.dumps(err)) for out, err in outputs] == [[3, 1], [3, 1]]
    tightest = memfit("report", "0.jsonl", "1.jsonl", code=0).json["tightest"]
    assert (tightest["file"], tightest["rank"]) == ("1.jsonl", 1)
