"""A search reads the job's data ahead, and puts the costliest batches through the model."""

import json
from pathlib import Path

import pytest

from support import python_in

full, long = pytest.mark.full, pytest.mark.long


def largest_length(answer):
    return answer["coverage"]["largest_input"][1]


@long
def test_a_rare_long_sample_in_a_fixed_order_sets_the_answer(job):
    texts = job("texts.py", "--samples", 6000, "--long", 5555)
    answer = texts.fit()
    assert (answer["verdict"], largest_length(answer)) == ("fits", 500)
    assert answer["coverage"]["data_share"] == 1
    texts.assert_the_answer_holds(answer)


@pytest.mark.parametrize(
    "how",
    [
        ["--samples", 500_000, "--long", 432_100],
        pytest.param(["--long", 15_000, "--workers", 2, "--accumulate", 8], marks=full),
        pytest.param(["--long", 15_000, "--collate-on-gpu"], marks=full),
        pytest.param(["--long", 15_000, "--source", "once", "--workers", 1], marks=full),
        pytest.param(["--long", 15_000, "--framework", "trainer", "--accumulate", 2], marks=full),
        pytest.param(["--long", 15_000, "--framework", "lightning"], marks=full),
    ],
    ids=lambda how: " ".join(map(str, how)),
)
def test_the_long_sample_is_met_in_the_first_steps(job, how):
    answer = job("texts.py", *how).fit_at(128, code=1)
    (trial,) = answer["trials"]
    assert (trial["outcome"], trial["verdict"]) == ("oom", "does_not_fit") and trial["steps"] < 8
    assert largest_length(trial) == 500


@long
def test_in_a_random_order_the_longest_samples_may_meet(job):
    longs = ["--samples", 4000, "--join", "--long", *range(7, 4000, 50)]
    assert job("texts.py", *longs).fit_at(80)["verdict"] == "fits"
    shuffled = job("texts.py", *longs, "--shuffle")
    answer = shuffled.fit_at(80, code=1)
    assert (answer["verdict"], answer["trials"][0]["at_most"]) == ("close", True)
    assert "takes at most" in shuffled.result.out and "needs" not in shuffled.result.out


@full
def test_the_data_is_read_once_in_a_search(memfit):
    script = memfit.script("""
        import os, sys, torch
        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 10**5
            def __getitem__(self, index):
                if index == 77_777:
                    print(file=open("reads.log", "a"))
                return torch.ones(2)
        model = torch.nn.Linear(2, 1 << 20).cuda()
        optimizer = torch.optim.SGD(model.parameters())
        for batch, _ in zip(torch.utils.data.DataLoader(Data(), int(sys.argv[1])), range(10)):
            model(batch.cuda()).sum().backward()
            optimizer.step()
    """)
    search = ("--gpu", "t4", "--keep", "reads.log", "--", "python", script, "{batch}")
    (answer,) = memfit("fit", *search, code=0).json["results"]
    assert len(answer["trials"]) > 3 and answer["coverage"]["data_share"] == 1
    assert (memfit.folder / "reads.log").read_text() == "\n"


def test_a_loader_that_can_be_read_only_once_loses_nothing(job):
    answer = job("texts.py", "--source", "once", "--samples", 400, "--same-length", "--count")
    answer = answer.fit_at(4)
    assert answer["verdict"] == "fits"
    assert [answer["coverage"][key] for key in ("steps", "data_share", "end")] == [100, 1, True]


@full
def test_an_endless_stream_is_left_in_time_and_not_said_to_be_covered(job):
    texts = job("texts.py", "--source", "endless", "--same-length", "--count")
    coverage = texts.fit_at(4)["coverage"]
    assert (coverage["data_share"], coverage["end"]) == (None, False)
    assert coverage["samples"] > 10_000 and coverage["steps"] >= 200
    assert "samples of a stream" in texts.result.caveats()["coverage"]


@long
@full
def test_a_slow_loader_is_left_in_time_and_the_verdict_is_unknown(job):
    texts = job("texts.py", "--delay", 0.9, "--long", 9000)
    answer = texts.fit_at(1)
    assert answer["verdict"] == "unknown" and 0 < answer["coverage"]["data_share"] < 0.01
    assert "of 20000 samples could be read ahead" in texts.result.caveats()["missing_evidence"]


@full
def test_a_loader_that_waits_for_the_jobs_own_thread_is_left_alone(memfit):
    script = memfit.script("""
        import queue, threading, torch
        items = queue.Queue(1)
        threading.Thread(target=lambda: [items.put(n) for n in [*range(50), None]]).start()
        class Data(torch.utils.data.IterableDataset):
            def __iter__(self):
                return iter(items.get, None)
        model = torch.nn.Linear(1, 1).cuda()
        optimizer = torch.optim.SGD(model.parameters())
        for expected, batch in enumerate(torch.utils.data.DataLoader(Data())):
            assert batch.item() == expected
            model(batch.float().cuda()).backward()
            optimizer.step()
    """)
    search = ("--gpu", "t4", "--max", 1, "--", "python", script)
    (answer,) = memfit("fit", *search, code=0).json["results"]
    assert (answer["verdict"], answer["coverage"]["steps"]) == ("fits", 50)


@full
def test_a_job_that_objects_to_a_batch_out_of_turn_is_still_answered(job):
    answer = job("texts.py", "--samples", 400, "--long", 390, "--count").fit_at(4)
    assert (answer["verdict"], largest_length(answer)) == ("fits", 500)
    assert (answer["coverage"]["steps"], answer["coverage"]["end"]) == (100, True)


def test_with_steps_it_does_exactly_that_and_says_so(job):
    texts = job("texts.py", "--long", 15_000)
    answer = texts.fit_at(128, "--steps", 3)
    (trial,) = answer["trials"]
    assert (trial["steps"], largest_length(trial)) == (3, 59)
    assert trial["coverage"]["data_share"] == pytest.approx(3 * 128 / 20_000, rel=0.01)
    assert "With --steps 3, nothing later" in texts.result.caveats()["coverage"]
    assert "1% of the data" in texts.result.caveats()["coverage"]


TRAINING = """
import sys, torch
from torch.utils.data import DataLoader
model = torch.nn.Embedding(8, 1024).cuda()
optimizer = torch.optim.SGD(model.parameters())
def train(*rows):
    outputs = [model(tokens.cuda()) for tokens in rows]
    other = outputs[1][:, None] if len(rows) > 1 else 1
    (outputs[0][:, :, None] * other).sum().backward()
    optimizer.step()
"""
UNSEEN = {
    "after they are loaded": """
for step, padded in enumerate(DataLoader(torch.ones(10**5, 64, dtype=torch.long))):
    train(padded[:, : 8 + step % 8])
""",
    "OSError: truncated file": """
class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 10**5
    def __getitem__(self, index):
        if index == 77_777:
            raise OSError("truncated file")
        return torch.ones(8, dtype=torch.long)
for tokens in DataLoader(Data()):
    train(tokens)
""",
    "a DataLoader that it hadn't used": """
held_out = DataLoader(torch.ones(8, 512, dtype=torch.long))
for tokens in DataLoader(torch.ones(10**5, 8, dtype=torch.long)):
    train(tokens)
""",
}


@full
@pytest.mark.parametrize("sign", UNSEEN)
def test_data_that_reading_ahead_cannot_vouch_for_leaves_the_verdict_unknown(memfit, sign):
    script = memfit.script(TRAINING + UNSEEN[sign])
    result = memfit("fit", "--gpu", "t4", "--max", 1, "--", "python", script, code=0)
    (answer,) = result.json["results"]
    assert answer["verdict"] == "unknown" and sign in result.caveats()["missing_evidence"]
    assert (answer["coverage"]["data_share"] < 1) == ("DataLoader" not in sign)


@full
def test_a_cost_that_goes_with_two_lengths_is_found(memfit):
    script = memfit.script(f"""{TRAINING}
rare = {{30_000: (4000, 4), 50_000: (4, 3100), 70_000: (1900, 1900)}}
pairs = [rare.get(index, (8, 8)) for index in range(10**5)]
pad = lambda batch: [torch.ones(len(batch), max(one), dtype=torch.long) for one in zip(*batch)]
for source, target in DataLoader(pairs, 2, collate_fn=pad):
    train(source, target)
""")
    result = memfit("fit", "--gpu", "t4", "--max", 1, "--", "python", script, code=1)
    assert result.json["results"][0]["verdict"] == "does_not_fit"


@long
def test_trls_trainer_meets_its_rare_long_texts(memfit):
    lengths = (8000 if row % 700 == 699 else 100 + row % 300 for row in range(2100))
    rows = (json.dumps({"text": " a" * length}) for length in lengths)
    (memfit.folder / "texts").mkdir()
    (memfit.folder / "texts/train.jsonl").write_text("\n".join(rows))
    sft = [Path(python_in("trl")).with_name("trl"), "sft", "--dataset_name", "texts"]
    sft += ["--model_name_or_path", "HuggingFaceTB/SmolLM2-135M-Instruct", "--output_dir", "output"]
    sft += ["--max_length", 8192, "--report_to", "none", "--per_device_train_batch_size", "{batch}"]
    search = ("--gpu", "l4", "--min", 64, "--max", 64, "--", *sft)
    result = memfit("fit", *search, env={"HF_HUB_DISABLE_TELEMETRY": "1"}, code=1)
    (trial,) = result.json["results"][0]["trials"]
    assert trial["outcome"] == "oom" and trial["steps"] < 8
    assert largest_length(trial) > 7999
