"""However a job ends, it leaves no process, cgroup or folder behind."""

import json
import os
import select
import signal
from pathlib import Path

import pytest

from support import python

# From batch 2 on, it starts a worker that leaves its session and ignores SIGTERM, and then hangs.
STUBBORN = """
    import json, os, signal, sys, time
    if int(sys.argv[1]) > 1:
        pipe = open("pipe", "w")
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if os.fork() == 0:
            os.setsid()
            if os.fork() == 0:
                cgroups = [line for line in open("/proc/self/cgroup") if "memfit-" in line]
                print(json.dumps([os.environ["MEMFIT_AGENT"], cgroups]), file=pipe, flush=True)
                time.sleep(600)
            os._exit(0)
        os.wait()
        exit(1) if "fail" in sys.argv else time.sleep(600)
"""


class Job:
    """Its processes all hold one pipe, which reads as ended once the last has gone."""

    def __init__(self, memfit, *arguments):
        os.mkfifo(memfit.folder / "pipe")
        self.memfit = memfit.start(*arguments)
        self.pipe = (memfit.folder / "pipe").open()
        agent, cgroups = json.loads(self.pipe.readline())
        self.folder = Path(json.loads(agent)["events"]).parent
        self.cgroups = [line.strip().split(":", 2) for line in cgroups]

    def leftovers(self):
        roots = [Path("/sys/fs/cgroup", kind, path[1:]) for _, kind, path in self.cgroups]
        return [path for path in [self.folder, *roots] if path.exists()]

    def has_processes(self):
        return not select.select([self.pipe], [], [], 0)[0]


@pytest.mark.parametrize(
    ("ending", "code"), [("ctrl-c", 130), ("sigterm", 143), ("timeout", 3), ("fail", 3)]
)
def test_a_search_cleans_up_and_reports_its_trials(memfit, method, ending, code):
    timeout = "8s" if ending == "timeout" else "10m"
    job = Job(memfit, "fit", "--json", "--timeout", timeout, *python(STUBBORN, "{batch}", ending))
    if ending == "ctrl-c":
        os.killpg(job.memfit.pid, signal.SIGINT)
    elif ending == "sigterm":
        job.memfit.terminate()
    out, err = job.memfit.communicate()
    (answer,) = json.loads(out)["results"]
    assert (": interrupted\n" in err) == (code > 128)
    assert job.memfit.returncode == code and not job.has_processes() and job.leftovers() == []
    assert answer["largest"] is None and answer["trials"][0]["outcome"] == "ok"
    assert answer["trials"][1]["outcome"] == ("timeout" if ending == "timeout" else "failed")


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_trial_does_not_outlive_a_killed_memfit(memfit, method, kill):
    job = Job(memfit, "fit", *python(STUBBORN, "{batch}"))
    keeper = os.pidfd_open(
        int(Path(f"/proc/{job.memfit.pid}/task/{job.memfit.pid}/children").read_text())
    )
    kill(job.memfit.pid, signal.SIGKILL)
    assert job.pipe.read() == ""
    select.select([keeper], [], [])
    assert job.leftovers() == []


def test_the_record_of_a_killed_memfit_is_whole_lines(memfit):
    job = Job(memfit, "run", "--record", "run.jsonl", *python(STUBBORN, 2))
    record = memfit.folder / "run.jsonl"
    while not record.stat().st_size:
        os.sched_yield()
    job.memfit.kill()
    assert job.pipe.read() == ""
    lines = [json.loads(line) for line in record.read_text().splitlines()]
    assert lines[0]["type"] == "start" and all(line["format"] == 1 for line in lines)
