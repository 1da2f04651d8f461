"""Searches over cards and variants, for a target batch, and for advice."""

import pytest

from support import JOBS, PYTHON, python

TRAIN = ["--", PYTHON, JOBS / "train.py", "{batch}"]
HOLD = ["--limit", "330MiB", "--", PYTHON, JOBS / "hold.py", "{batch}", 20]

# The cached block is split by one that stays, so the next large one needs memory of its own.
FRAGMENTS = """
    import sys, torch
    take = lambda mib: torch.empty(int(sys.argv[1]) * mib << 20, dtype=torch.uint8, device="cuda")
    take(100)
    kept = take(10)
    take(95)
"""


@pytest.mark.full
def test_cards_and_variants_make_one_table_and_one_failure_stops_nothing(memfit):
    flags = ["--gpu", "t4,l4", "--vary", "precision=,--half,--broken", "--no-advice"]
    result = memfit("fit", *flags, *TRAIN, "{precision}", code=0)
    found = {(a["gpu"], a["variant"]["precision"]): a["largest"] for a in result.json["results"]}
    assert found["t4", "--broken"] is found["l4", "--broken"] is None
    assert found["t4", "--half"] == pytest.approx(2 * found["t4", ""], rel=0.03)
    assert found["l4", ""] == pytest.approx(1.5 * found["t4", ""], rel=0.03)
    assert result.out.count("can't run") == 2 and "unrecognized arguments" in result.err
    best = max(result.json["results"], key=lambda answer: answer["largest"] or 0)
    assert f"the best of these. Use {best['recommended']}." in result.out


def test_a_variant_that_cannot_start_costs_the_others_nothing(memfit):
    flags = ["--max", 1, "--vary", "program=true,no-such-program,echo"]
    result = memfit("fit", *flags, "--", "{program}", "{batch}", code=0)
    assert [answer["largest"] for answer in result.json["results"]] == [1, None, 1]
    assert "was not found" in result.err


def test_a_pair_that_the_data_is_too_short_for_is_not_called_confirmed(memfit):
    job = """
        import os, torch
        model = torch.nn.Linear(8, 8, device="cuda")
        optimizer = torch.optim.SGD(model.parameters())
        for done in range(1, 5):
            model(torch.empty({batch}, 8, device="cuda")).sum().backward()
            if done % {accum} == 0:
                optimizer.step()
        torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
        os._exit(0)
    """
    flags = ["--gpu", "t4", "--max", 2, "--target-batch", 16]
    result = memfit("fit", *flags, *python(job), code=0)
    assert "took only 0" in result.caveats()["accumulation_untried"]
    # Leaving by os._exit loses nothing that happened since the last report.
    assert result.json["results"][0]["trials"][-1]["gpus"][0]["peak_allocated_bytes"] > 1 << 30


def test_a_target_is_the_largest_divisor_within_the_recommendation(memfit):
    result = memfit("fit", "--target-batch", 60, *HOLD, code=0)
    (answer,) = result.json["results"]
    assert (answer["recommended"], answer["micro_batch"], answer["accumulation_steps"]) == (
        14,
        12,
        5,
    )
    assert "accumulation_untried" in result.caveats()


def test_a_pair_that_accumulation_makes_too_large_is_passed_over(memfit):
    job = python("b'x' * (({batch} * 20 + (100 if {accum} > 1 else 0)) << 20)")
    result = memfit("fit", "--limit", "330MiB", "--target-batch", 48, *job, code=0)
    (answer,) = result.json["results"]
    assert (answer["micro_batch"], answer["accumulation_steps"]) == (8, 6)
    assert "8 * 20" in result.out and "6 > 1" in result.out


@pytest.mark.full
def test_a_target_is_divided_among_the_ranks(memfit):
    flags = ["--gpu", "t4", "--ranks", 4, "--target-batch", 40000, "--no-advice"]
    result = memfit("fit", *flags, *TRAIN, "--accumulate", "{accum}", code=0)
    (answer,) = result.json["results"]
    assert (answer["micro_batch"], answer["accumulation_steps"]) == (2500, 4)
    assert answer["trials"][-1]["accumulation_steps"] == 4


def test_expandable_segments_are_advised_once_their_gain_is_measured(memfit):
    theirs = {"PYTORCH_ALLOC_CONF": "max_non_split_rounding_mb:20"}
    result = memfit("fit", "--gpu", "t4", *python(FRAGMENTS, "{batch}"), env=theirs, code=0)
    (answer,) = result.json["results"]
    (advice,) = answer["advice"]
    assert answer["largest"] == (14911 - 135) // 195
    assert advice["largest"] == pytest.approx((14911 - 135) / 105, abs=1.5)
    assert advice["variable"] == "PYTORCH_ALLOC_CONF"
    assert advice["value"] == "max_non_split_rounding_mb:20,expandable_segments:True"
    assert max(t["batch"] for t in answer["trials"] if t["outcome"] == "ok") == answer["largest"]


@pytest.mark.full
@pytest.mark.long
def test_a_fixed_malloc_threshold_is_advised_where_the_heap_fragments(memfit):
    # Each sample leaves a gap of 20 MiB in the heap that its next block is too large for. So it
    # takes 45 MiB, or 25 where each block has a mapping of its own.
    job = """
        import sys, torch
        optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
        samples, take = range(int(sys.argv[1])), lambda mib: b"x" * (mib << 20)
        take(30)  # Once this is freed, glibc puts smaller blocks in the heap.
        pairs = [[take(20), take(4)] for _ in samples]
        for pair in pairs:
            del pair[0]
        larger = [take(21) for _ in samples]
        while True:
            optimizer.step()
    """
    result = memfit(
        "fit", "--limit", "1100MiB", "--multiple-of", 2, *python(job, "{batch}"), code=0
    )
    (answer,) = result.json["results"]
    (advice,) = answer["advice"]
    assert advice["variable"] == "MALLOC_MMAP_THRESHOLD_"
    assert advice["largest"] == pytest.approx(answer["largest"] * 45 / 25, abs=4)


def test_cache_that_fills_any_card_does_not_hold_the_recommendation_down(memfit):
    job = """
        import sys, torch
        for length in range(10, 101):
            torch.empty(int(sys.argv[1]) * length << 20, dtype=torch.uint8, device="cuda")
    """
    result = memfit("fit", "--gpu", "t4", "--no-advice", *python(job, "{batch}"), code=0)
    (answer,) = result.json["results"]
    assert answer["largest"] == 147 and 128 <= answer["recommended"] <= 132
    assert answer["trials"][-1]["gpus"][0]["peak_total_bytes"] <= 0.9 * 15636037632
    assert answer["trials"][-1]["gpus"][0]["room_bytes"] >= 0.099 * 15636037632
    assert answer["verdict"] == "fits"
    assert "cache_in_headroom" in result.caveats()
