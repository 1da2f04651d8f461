"""Trials share what a slow script does before it needs its size, and see no difference."""

import json

import pytest

from support import PYTHON

FIT = ["--gpu", "t4", "--no-advice"]

# The jobs go without PyTorch, whose import is slow. Each size takes 4 GiB, so 3 is the largest.
START = """
import argparse, ctypes, gc, json, multiprocessing, os, random, sys, threading, time, uuid
parser = argparse.ArgumentParser()
parser.add_argument("--size", type=int)
parser.add_argument("--name", default="run")
"""
PREPARE = """
random.seed(7)
preparation, data = uuid.uuid4().hex, open(__file__, "rb", buffering=0)
data.read(8)
os.mkdir("out")
log = open("out/notes.log", "w", buffering=1)
print("prepared", file=log)
every = open("all.log", "a", buffering=1)
print("before", file=every)
open("out/stats.json", "w").write("{}")
time.sleep(5.5)
"""
TRAIN = """
print("trained", file=log)
print("after", file=every)
seen = [size, preparation, random.random(), data.read(8).decode(), open("out/notes.log").read()]
with open("seen.log", "a") as file:
    print(json.dumps(seen), file=file)
if ctypes.CDLL(None).cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(size << 32)):
    raise RuntimeError("CUDA error: out of memory")
"""
HARMLESS = """
settings = {name: os.environ[name] for name in os.environ}
manager = multiprocessing.get_context("fork").Manager()
manager.Queue().put(1)
manager.shutdown()
with multiprocessing.get_context("fork").Pool(2) as pool:
    pool.map(abs, range(9))
# A file that only a collection closes, and one after the first trial has been forked.
gc.disable()
garbage = [open(__file__)]
garbage.append(garbage)
del garbage
forks = []
def collect_late():
    forks.extend(["log" in globals()])
    sum(forks) > 1 and gc.collect()
os.register_at_fork(after_in_parent=collect_late)
"""


def search(memfit, before, after, words=("--size", "{batch}"), wrapper=()):
    """The number of times that the data was prepared, and the number of trials."""
    job = memfit.script("\n".join([START, before, PREPARE, after, TRAIN]))
    result = memfit("fit", *FIT, "--", *wrapper, PYTHON, job, *words, code=0)
    (answer,) = result.json["results"]
    assert (answer["largest"], answer["cold_reason"]) == (3, None)
    seen = [json.loads(line) for line in (memfit.folder / "seen.log").read_text().splitlines()]
    assert {trial["batch"] for trial in answer["trials"]} <= {size for size, *_ in seen}
    assert all(rest == seen[0][2:] for _, _, *rest in seen)
    assert len(seen) == len(answer["trials"])
    assert (memfit.folder / "all.log").read_text() == "before\nafter\n" * len(seen)
    assert result.json["files"]["discarded"] == []
    assert seen[0][4] == "prepared\ntrained\n"
    preparations = len({preparation for _, preparation, *_ in seen})
    assert ("repeats the script's slow start" in result.err) == (preparations > 2)
    return preparations, len(answer["trials"])


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        (
            f"args = parser.parse_args(); args.name\n{HARMLESS}",
            "size = args.size",
            ["--size={batch}"],
        ),
        pytest.param("", "size = int(sys.orig_argv[2])", ["{batch}"], marks=pytest.mark.full),
        pytest.param("", "size = int(os.getenv('MEMFIT_BATCH'))", [], marks=pytest.mark.full),
    ],
)
def test_the_data_is_prepared_twice_however_many_trials_there_are(memfit, before, after, words):
    preparations, trials = search(memfit, before, after, words)
    assert preparations == 2 < trials


LATE = "size = int(sys.argv[2]); assert early == min(size, 64)"


@pytest.mark.full
@pytest.mark.long
@pytest.mark.parametrize(
    ("before", "after", "wrapper"),
    [
        ("size = parser.parse_args().size", "", []),
        ("early = min(int(list.__getitem__(sys.argv, 2)), 64)", LATE, []),
        ("early = min(int(os.environ.copy()['MEMFIT_BATCH']), 64)", LATE, []),
        (
            "early = int(os.environ['SIZE']) <= 64",
            "size = early * int(sys.argv[2])",
            ["env", "SIZE={batch}"],
        ),
        (
            "threading.Thread(target=time.sleep, args=[99], daemon=True).start()",
            "size = int(sys.argv[2])",
            [],
        ),
        (
            "ends = os.pipe(); os.write(ends[1], b'x')",
            "size = int(sys.argv[2]); assert os.read(ends[0], 1) == b'x'",
            [],
        ),
    ],
    ids=["read early", "read unnoticed", "read from a copy", "set by env", "a thread", "a pipe"],
)
def test_each_trial_starts_from_the_top_where_a_fork_could_differ(memfit, before, after, wrapper):
    preparations, trials = search(memfit, before, after, wrapper=wrapper)
    assert preparations == trials
