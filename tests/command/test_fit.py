import json
import os

import pytest

from support import JOBS, MIB, PYTHON, python

HOLD = ["--", PYTHON, JOBS / "hold.py"]


def outcomes(answer):
    return {trial["batch"]: trial["outcome"] for trial in answer["trials"]}


def test_the_largest_batch_ran_and_the_next_failed(memfit, method):
    result = memfit("fit", "--limit", "330MiB", *HOLD, "{batch}", 20, code=0)
    (answer,) = result.json["results"]
    assert (answer["largest"], answer["recommended"], answer["limited_by"]) == (16, 14, "host")
    assert [outcomes(answer)[batch] for batch in (14, 16, 17)] == ["ok", "ok", "oom"]
    assert "hold.py 14 20" in result.out


@pytest.mark.parametrize(
    ("flags", "largest", "limited_by"),
    [
        (["--max", 5], 5, "max"),
        (["--multiple-of", 6], 12, "host"),
        (["--min", 15], 16, "host"),
        (["--copies", 2], 7, "host"),
    ],
)
def test_the_range_and_the_copies_shape_the_answer(memfit, flags, largest, limited_by):
    result = memfit("fit", "--limit", "330MiB", *flags, *HOLD, "{batch}", 20, code=0)
    (answer,) = result.json["results"]
    assert (answer["largest"], answer["limited_by"]) == (largest, limited_by)


def test_the_default_budget_is_what_is_available_and_spares_the_machine(
    memfit, method, needs_cgroup
):
    # A watchdog can be outrun, so the job slows down as it nears the end of the machine's memory.
    job = """
        import sys, time
        held = []
        for mebibytes in range(int(sys.argv[1]) * 50):
            held.append(b"x" * (1 << 20))
            time.sleep(0.1 * (mebibytes >= 360))
    """
    inner = ["env", f"MEMFIT_NO_CGROUP={int(method == 'estimate')}", "memfit", "fit", "--json"]
    command = [*inner, *python(job, "{batch}")]
    outer = memfit("run", "--limit", "400M", "--", *command, env={"MEMFIT_NO_CGROUP": ""})
    (answer,) = json.loads(outer.out)["results"]
    assert answer["largest"] == 7
    assert outer.json["host"]["peak_bytes"] < 399 * MIB


def test_a_limit_that_the_machine_cannot_spare_is_not_lowered_in_silence(memfit):
    for limit, is_lowered in [("1000GiB", True), ("100MiB", False)]:
        result = memfit("fit", "--limit", limit, "--max", 1, *HOLD, "{batch}", 1, code=0)
        assert ("limit_lowered" in result.caveats()) == is_lowered


def test_batch_norm_on_one_sample_gets_the_way_round_it(memfit):
    job = python("raise ValueError('Expected more than {batch} value per channel when training')")
    assert "--min 2" in memfit("fit", *job, code=3).err


def test_a_script_may_read_the_size_from_its_environment(memfit):
    job = python("import os; b'x' * (int(os.environ['MEMFIT_BATCH']) * 20 << 20)")
    result = memfit("fit", "--limit", "115M", *job, code=0)
    assert result.json["results"][0]["largest"] == 5 and "MEMFIT_BATCH=4" in result.out


def test_a_size_that_never_reaches_the_job_is_explained(memfit):
    result = memfit("fit", *HOLD, 8, code=2)
    assert "no {batch} placeholder" in result.err and result.json["results"][0]["largest"] is None
    result = memfit("fit", *python("b'x' * (8 << 20)", "--size={batch}"), code=2)
    assert "doesn't grow with the batch" in result.err


def test_a_bug_stops_the_search_and_shows_the_output(memfit):
    job = python("print('out of memory is my favourite phrase'); assert {batch} < 3, 'bad shape'")
    result = memfit("fit", *job, code=3)
    (answer,) = result.json["results"]
    assert outcomes(answer) == {1: "ok", 4: "failed"} and answer["largest"] is None
    assert "favourite phrase" in result.err and "AssertionError: bad shape" in result.err


def test_a_refused_allocation_is_lack_of_memory(memfit):
    job = python("bytearray({batch} << 20 if {batch} <= 6 else 1 << 50)")
    assert memfit("fit", *job, code=0).json["results"][0]["largest"] == 6


def test_when_nothing_fits_it_says_what_the_smallest_size_needed(memfit):
    result = memfit("fit", "--limit", "100M", *HOLD, "{batch}", 1, 200, code=1)
    (answer,) = result.json["results"]
    assert answer["largest"] is None and "needs 2" in result.out + result.err
    assert 201 * MIB < answer["trials"][0]["needed_bytes"] < 215 * MIB


def test_peaks_that_fall_as_the_batch_grows_are_called_noisy(memfit):
    job = python("b'x' * (({batch} * 10 + (90 if {batch} == 1 else 0)) << 20)")
    assert "noisy_peaks" in memfit("fit", "--limit", "200M", *job, code=0).caveats()


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--", "no-such-program", "{batch}"], 3, "was not found"),
        (["--min", 9, "--max", 3, "--", "touch", "ran"], 2, "--min 9 is above"),
        (["--headroom", "0.1", "--", "touch", "ran"], 2, "10%"),
        (["--json=missing/fit.json", "--", "touch", "ran"], 2, "can't write"),
        (["--", "touch", "ran", "{batch}", "{precision}"], 2, "--vary precision="),
        (["--vary", "ckpt=a,b", "--", "touch", "ran", "{batch}"], 2, "no {ckpt}"),
        (["--", "touch", "ran", "{batch}", "{accum}"], 2, "--target-batch"),
        (["--gpu", "t4", "--ranks", 3, "--target-batch", 8, "--", "touch", "ran"], 2, "3 ranks"),
    ],
)
def test_bad_input_is_explained_before_any_trial(memfit, arguments, code, message):
    running = memfit.start("fit", *arguments)
    err = running.communicate()[1]
    assert running.returncode == code and message in err and "hint:" in err
    assert "starts cold" not in err
    assert not (memfit.folder / "ran").exists()


def test_a_boundary_that_other_work_has_lowered_is_flagged(memfit, needs_cgroup):
    ballast = f"/dev/shm/memfit-test-{os.getpid()}"
    job = f"[ $0 = 1 ] && head -c 100M /dev/zero > {ballast}; {PYTHON} {HOLD[2]} $0 50"
    try:
        inner = ["env", "MEMFIT_NO_CGROUP=1", "memfit", "fit", "--json", "--", "sh", "-c", job]
        outer = memfit("run", "--limit", "400M", "--", *inner, "{batch}")
    finally:
        os.remove(ballast)
    (answer,) = json.loads(outer.out)["results"]
    assert answer["largest"] == 5 and "busy_machine" in [it["kind"] for it in answer["caveats"]]
