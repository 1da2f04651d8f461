"""What it costs to watch a job, and to ask about memory."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Iterator

import psutil
from measure import Row, side_by_side, timed

SECONDS = 20

#: Forked workers that share 100 MiB, and keep taking and freeing memory of their own.
TREE = """
import os, sys, time
count, shared = int(sys.argv[1]), b"x" * (100 << 20)
end = time.monotonic() + float(sys.argv[2])
for _ in range(count - 1):
    if os.fork() == 0:
        break
while time.monotonic() < end:
    own = b"x" * (1 << 20)
    time.sleep(count / 100)
"""
TRAIN = """
import time, torch
layers = [layer for _ in range(4) for layer in (torch.nn.Linear(512, 512), torch.nn.GELU())]
model, inputs = torch.nn.Sequential(*layers), torch.ones(256, 512)
optimizer = torch.optim.AdamW(model.parameters())
torch.set_num_threads(1)
started = time.perf_counter()
for _ in range(300):
    model(inputs).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
print(time.perf_counter() - started)
"""
CENSUS = """
import gc, timeit, memfit, torch
from transformers import GPT2Config, GPT2LMHeadModel
model = GPT2LMHeadModel(GPT2Config(n_embd=48))
def by_hand():
    for _ in range(3):
        gc.collect()
    return sum(it.nbytes for it in gc.get_objects() if isinstance(it, torch.Tensor))
print(*(min(timeit.repeat(way, number=1, repeat=5)) for way in (memfit.census, by_hand)))
"""


def _tree(count: int, seconds: int = SECONDS) -> list[str]:
    return [sys.executable, "-c", TREE, str(count), str(seconds)]


def _watched(job: list[str], no_cgroup: bool) -> psutil.Popen:
    env = {**os.environ, "MEMFIT_NO_CGROUP": str(int(no_cgroup))}
    command = ["memfit", "run", f"--record={os.devnull}", "--", *job]
    return psutil.Popen(command, env=env, stderr=subprocess.DEVNULL)


def _share_of_a_core(count: int, no_cgroup: bool) -> float:
    watcher = _watched(_tree(count), no_cgroup)
    os.waitid(os.P_PID, watcher.pid, os.WEXITED | os.WNOWAIT)
    used = watcher.cpu_times()
    watcher.wait()
    return float(used.user + used.system) / SECONDS


def _psutil_share(count: int) -> float:
    job, before = psutil.Popen(_tree(count)), time.process_time()
    while job.poll() is None:
        try:
            sum(process.memory_info().rss for process in [job, *job.children(recursive=True)])
        except psutil.Error:
            continue
        time.sleep(0.01)
    return (time.process_time() - before) / SECONDS


def sampling() -> Iterator[Row]:
    theirs = f" (psutil: {_psutil_share(9):.0%})"
    for count, no_cgroup, most in [(9, 0, 0.01), (9, 1, 0.02), (200, 0, 0.05), (200, 1, 0.05)]:
        share = _share_of_a_core(count, bool(no_cgroup))
        what = f"Sampling {count} processes, {'without' if no_cgroup else 'with'} a cgroup"
        measured = f"{share:.1%} of a core" + theirs * (count == 9)
        yield Row(what, measured, f"{most:.0%}", share <= most)


def slowdown() -> Iterator[Row]:
    job = [sys.executable, "-c", TRAIN]
    alone, watched = side_by_side(
        9, lambda: float(timed(*job)[1]), lambda: float(timed("memfit", "run", "--", *job)[1])
    )
    measured = f"{watched / alone - 1:+.1%} ({watched:.2f} s, {alone:.2f} s)"
    yield Row("A CPU training loop under `run`", measured, "+1%", watched <= 1.01 * alone)


def own_ram() -> Iterator[Row]:
    watcher, sizes = _watched(_tree(9, 125), True), []
    for pause in (10, 110):
        time.sleep(pause)
        sizes.append(watcher.memory_info().rss / 2**20)
    code = watcher.memory_info().shared / 2**20
    watcher.wait()
    measured = "{:.1f} MiB after 10 s, {:.1f} after 120 s; {:.1f} is code".format(*sizes, code)
    yield Row("memfit's own RAM", measured, "20 MiB, flat", sizes[1] < min(20, sizes[0] + 0.5))


def status() -> Iterator[Row]:
    python = [sys.executable, "-c", "import psutil; psutil.virtual_memory()"]
    ours, theirs = side_by_side(51, lambda: timed("memfit", "status")[0], lambda: timed(*python)[0])
    measured = f"{theirs / ours:.1f} times faster ({ours * 1000:.1f} ms, {theirs * 1000:.1f} ms)"
    yield Row("`memfit status`, beside psutil", measured, "10", theirs >= 10 * ours)


def census() -> Iterator[Row]:
    ours, theirs = map(float, timed(sys.executable, "-c", CENSUS)[1].split())
    measured = f"{theirs / ours:.1f} times faster ({ours * 1000:.0f} ms, {theirs * 1000:.0f} ms)"
    yield Row("The census, beside three collections and a scan", measured, "5", theirs >= 5 * ours)
