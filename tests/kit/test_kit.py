"""The kit for real hardware: building it, running it on a stand-in, and what can go wrong."""

import json
import os
import shutil
import signal
import socket
import subprocess
import textwrap
from pathlib import Path

import psutil
import pytest

from support import GIB, MIB, PYTHON, ROOT

#: Enough of PyTorch for the kit to find a card, at no cost.
MOCK_TORCH = """
    import os, types
    from unittest.mock import MagicMock

    __version__, version = "2.99", types.SimpleNamespace(cuda="13.0")
    cuda, backends = MagicMock(), MagicMock()
    cuda.get_device_properties.return_value = types.SimpleNamespace(
        name="Unlisted", total_memory=20 << 30, major=8, minor=6, multi_processor_count=50
    )
    cuda.device_count.return_value = 1
    cuda.mem_get_info.return_value = (19 << 30, 20 << 30)
    cuda.memory_reserved.return_value = 0
    cuda.get_device_name.return_value = "Unlisted"
    backends.cudnn.version.return_value = 9
    ones = zeros = randn = conv2d = uint8 = MagicMock()
    driver = open(os.path.join(os.path.dirname(__file__), "libcuda.so.1"))
"""
#: Leaves a process in a session of its own, says which, and waits for ever.
HANG = """
import os, signal, subprocess, sys
child = subprocess.Popen(["sh", "-c", "trap '' TERM; echo; exec sleep 600"],
                         start_new_session=True, stdout=subprocess.PIPE)
child.stdout.readline()
with open(sys.argv[1], "w") as file:
    print(os.getpid(), child.pid, file=file)
signal.pause()
"""


def assemble(folder, **options):
    command = [PYTHON, ROOT / "scripts" / "assemble_kit.py", folder]
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    """As it arrives from a zip file: no executable bits, and a space in its name."""
    folder = tmp_path_factory.mktemp("kit") / "my kit"
    built = assemble(folder)
    assert built.returncode == 0, built.stderr
    for path in folder.rglob("*"):
        if path.is_file():
            path.chmod(0o444)
    return folder


class Machine:
    """A machine with a mock of PyTorch, and no memfit on its PATH."""

    def __init__(self, kit, folder):
        self.kit, self.folder = kit, folder
        self.output, self.temporary = folder / "memfit-kit.jsonl", folder / "tmp"
        self.temporary.mkdir()
        torch = folder / "site" / "torch"
        torch.mkdir(parents=True)
        (torch / "__init__.py").write_text(textwrap.dedent(MOCK_TORCH))
        (torch / "libcuda.so.1").touch()
        self.env = {
            "PATH": os.defpath,
            "PYTHONPATH": "site",
            "TMPDIR": str(self.temporary),
            "CUDA_VISIBLE_DEVICES": "",
        }

    def start(self, *arguments, tasks=None):
        """`tasks` is the source of a list that takes the place of the kit's."""
        entry = [self.kit / "run.py"]
        if tasks:
            source = f"""import sys; sys.path.insert(0, {str(self.kit)!r})
from memfit_kit import comparisons, main
from memfit_kit.session import Outcome, why
from memfit_kit.tasks import Task
def python(source, *arguments):
    def run(session):
        side = session.run([sys.executable, "-c", source, *arguments])
        return Outcome("failed" if side["exit_code"] else "done", why(side), {{"real": side}})
    return run
main.TASKS[:] = {tasks.strip()}
sys.exit(main.main())"""
            entry = ["-B", "-c", source]
        return subprocess.Popen(
            [PYTHON, *entry, *arguments],
            cwd=self.folder,
            env=self.env,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def run(self, *arguments, code, tasks=None):
        process = self.start(*arguments, tasks=tasks)
        printed = process.communicate()[0]
        assert process.returncode == code, printed
        assert not list(self.temporary.iterdir())
        return printed

    def results(self):
        return results(self.output)


def results(path):
    lines = [json.loads(line) for line in path.read_text().splitlines() if line.endswith("}")]
    return {line["task"]: line for line in lines}


@pytest.fixture
def machine(kit, tmp_path):
    return Machine(kit, tmp_path)


def test_a_kit_is_rebuilt_around_its_results_and_nothing_else_is_overwritten(kit, tmp_path):
    mine = tmp_path / "mine"
    mine.mkdir()
    for name, text in (("run.py", "mine"), ("kit.json", '{"files": ["run.py"]}')):
        (mine / name).write_text(text)
        assert "isn't a kit" in assemble(mine).stderr
    assert (mine / "run.py").read_text() == "mine"
    assert "isn't a kit" in assemble(mine / "run.py").stderr

    again = shutil.copytree(kit, tmp_path / "again", copy_function=shutil.copyfile)
    (again / "memfit-kit.jsonl").write_text("results")
    (again / "run.py").write_text("old")
    with open(again / "large", "wb") as file:
        file.truncate(60 * MIB)
    refused = assemble(again)
    assert refused.returncode == 1 and "must be under 60" in refused.stderr
    assert (again / "run.py").read_text() == "old"

    (again / "large").unlink()
    assert assemble(again).returncode == 0
    assert (again / "run.py").read_text() == (ROOT / "kit" / "run.py").read_text()
    assert (again / "memfit-kit.jsonl").read_text() == "results"


def test_what_stops_the_kit_from_starting_is_named(machine, tmp_path):
    assert "there is no part 'job'" in machine.run("job", code=2)
    assert "can't write" in machine.run("--output", "missing/results", code=2)
    machine.output.write_text("mine")
    assert "doesn't hold a kit's results" in machine.run(code=2)
    assert machine.output.read_text() == "mine"

    machine.kit = shutil.copytree(machine.kit, tmp_path / "cut", copy_function=shutil.copyfile)
    os.truncate(machine.kit / "bin" / "memfit", 1000)
    assert "bin/memfit is missing or damaged" in machine.run(code=2)


def test_the_kit_carries_on_past_failures_and_a_later_run_adds_what_is_left(machine):
    tasks = """[
        Task("a/hang", python("import signal; signal.pause()"), 0.2, 0),
        Task("a/crash", lambda session: 1 / 0),
        Task("a/long", python(""), least_seconds=500),
        Task("a/needy", python(""), packages=("not_installed",)),
        Task("a/good", python("")),
    ]"""
    printed = machine.run(tasks=tasks, code=1)
    saved = machine.results()
    statuses = [line["status"] for name, line in saved.items() if name.startswith("a/")]
    assert statuses == ["failed", "failed", "skipped", "skipped", "done"]
    assert saved["a/hang"]["summary"] == "ran out of time"
    assert "Skipped, since no time was left: a/long" in printed
    assert "Skipped, since not_installed isn't installed: a/needy" in printed
    # Nothing can be measured here, and the table doesn't have the card.
    assert saved["card"]["summary"].endswith(f"the virtual card is {20 * GIB}B:8.6")

    first = machine.output.read_text() + '{"memfit_kit": 1, "cut off'
    machine.output.write_text(first)
    printed = machine.run("--seconds=900", tasks=tasks, code=1)
    text = machine.output.read_text()
    assert text.startswith(first + "\n")
    added = [json.loads(line)["task"] for line in text[len(first) + 1 :].splitlines()]
    assert added[3:] == ["card", "a/long", "a/needy", "a/hang", "a/crash"]
    assert machine.results()["a/long"]["status"] == "done"
    assert "(earlier)" in printed


def test_an_interrupted_kit_keeps_its_results_and_leaves_no_process(machine, tmp_path):
    pipe = tmp_path / "pids"
    os.mkfifo(pipe)
    tasks = f"""[Task("a/good", python("")), Task("a/hang", python({HANG!r}, {str(pipe)!r}))]"""
    process = machine.start(tasks=tasks)
    pids = [int(pid) for pid in pipe.read_text().split()]
    assert machine.results()["a/good"]["status"] == "done"
    process.terminate()
    assert "Skipped, since it was interrupted: a/hang" in process.communicate()[0]
    assert process.returncode == 128 + signal.SIGTERM
    assert [psutil.pid_exists(pid) for pid in pids] == [False, False]
    assert not list(machine.temporary.iterdir())


def test_the_file_has_no_names_folders_or_secrets(machine):
    machine.env.update(HF_TOKEN="hf_abcdef123", USER="some_login", HOSTNAME="node7.lab.example")
    private = [
        "hf_abcdef123",
        "some_login",
        "node7",
        socket.gethostname(),
        "10.1.2.3",
        "fd00::12",
        "GPU-12345678-1234-1234-1234-123456789abc",
        "https://name:word@store.example/x",
        "/data/project_x/file.py",
        f"{machine.kit}/run.py",
    ]
    source = (
        f"import os, sys; sys.exit(os.getenv('HF_TOKEN', 'unset') + ' ' + {' '.join(private)!r})"
    )
    machine.run(tasks=f"[Task('a/talks', python({source!r}))]", code=1)
    assert machine.results()["a/talks"]["summary"] == (
        "unset <secret> <user> <host> <host> <address> <address> GPU-<uuid> <url> "
        "<folder>/file.py <folder>/run.py"
    )
    text = machine.output.read_text()
    assert not any(word in text for word in ("hf_abc", "project_x", str(machine.folder), "my kit"))


def test_real_figures_are_kept_when_memfit_fails(machine, tmp_path):
    job = """import os; assert "MEMFIT_AGENT" not in os.environ; print('KIT-ROW {"reserved": 7}')"""
    both = f"session.both('run', [sys.executable, '-c', {job!r}])[0]"
    tasks = f"[Task('a/job', lambda session: comparisons.judge(session, {both}, None))]"
    machine.run(tasks=tasks, code=1)
    details = machine.results()["a/job"]["details"]
    assert details["real"]["rows"] == [{"reserved": 7}]
    assert details["real_under_memfit"]["document"]["outcome"] == "failed"

    # As on a system that is too old: the command doesn't start at all.
    machine.kit = shutil.copytree(machine.kit, tmp_path / "old", copy_function=shutil.copyfile)
    manifest = json.loads((machine.kit / "kit.json").read_text())
    del manifest["files"]["bin/memfit"]
    (machine.kit / "kit.json").write_text(json.dumps({**manifest, "glibc": "2.999"}))
    assert "memfit needs glibc 2.999" in machine.run(tasks=tasks, code=1)
    details = machine.results()["a/job"]["details"]
    assert details["real"]["rows"] == [{"reserved": 7}] and "virtual" not in details


def test_a_virtual_job_that_reaches_the_real_driver_is_a_failure(machine):
    printed = machine.run("driver/eager", code=1)
    assert "FAILED: the real card was touched: it saw Unlisted, libcuda.so.1" in printed


def test_a_card_that_others_use_is_never_filled(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "kit")
    from memfit_kit.session import Session

    def limits(free, unified=False):
        session = Session(tmp_path, {}, gpu={"total_bytes": 20 * GIB})
        session.status = lambda: {"gpus": [{"free_bytes": free, "unified": unified}]}
        return session.limits()

    assert limits(20 * GIB - MIB) == (None, None)
    assert limits(19 * GIB) == (None, 19 * GIB)
    assert limits(12 * GIB) == (6 * GIB, 6 * GIB)
    assert limits(20 * GIB, unified=True) == (10 * GIB, 10 * GIB)


def test_a_wrong_prediction_shows_in_the_summary(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "kit")
    from memfit_kit.comparisons import compare_peaks

    def side(verdict, reserved, total):
        peaks = {"allocated": 50, "reserved": reserved, "total": total}
        gpu = {f"peak_{name}_bytes": size for name, size in peaks.items()}
        gpu["total_range_bytes"] = [total - 10, total + 10]
        return {"document": {"verdict": verdict, "gpus": [gpu]}}

    assert compare_peaks(side("does_not_fit", 100, 200), side("fits", 110, 150))[0] == (
        "allocated exact, reserved +10.00%, total -25.00% (OUT OF RANGE), "
        "real does_not_fit, virtual fits"
    )


@pytest.mark.full
def test_on_a_stand_in_both_sides_agree_to_the_byte(kit, memfit, tmp_path):
    output = Path(tmp_path, "out", "results.jsonl")
    output.parent.mkdir()
    command = [PYTHON, kit / "run.py", "--output", output, "driver/eager", "jobs/attention"]
    memfit("run", "--gpu", "l4", "--keep", output.parent, "--", *command, code=0)
    saved = results(output)
    assert {line["status"] for line in saved.values()} == {"done"}
    assert saved["card"]["details"]["card"]["product"] == "NVIDIA L4"
    compared = saved["jobs/attention"]["details"]["comparison"]
    assert compared["real"]["allocated"] > GIB
    for figure in ("allocated", "reserved", "total", "verdict"):
        assert compared["real"][figure] == compared["virtual"][figure]


@pytest.mark.full
@pytest.mark.long
def test_on_a_stand_in_every_family_of_operators_runs_on_both_sides(kit, memfit, tmp_path):
    output = Path(tmp_path, "out", "results.jsonl")
    output.parent.mkdir()
    command = [PYTHON, kit / "run.py", "--output", output, "operators"]
    memfit("run", "--gpu", "h100", "--keep", output.parent, "--", *command, code=0)
    details = results(output)["operators"]["details"]
    assert len(details["comparison"]) == 8
    assert all(it["exact"] == it["passes"] >= 20 for it in details["comparison"].values())
    errors = {row.get("error") for row in details["real"]["rows"]}
    assert errors <= {None, "No available kernel. Aborting execution."}
