"""The tasks that run one job twice, on the real card and on the virtual one."""

from __future__ import annotations

import statistics
import time
from typing import Callable

from . import GIB, MIB, Json
from .session import Outcome, Session, is_answer, why

FIGURES = ("allocated", "reserved", "total")
#: fp16 is fast on every card. The small vocabulary keeps every tensor under 2^31 elements.
SEARCHED = "textbook_gpt batch={batch} dtype=fp16 flash=1 native=1 vocab=2048"
#: A sample of the unfused fp32 GPT takes well over this.
SAMPLE_BYTES = 3 * GIB // 2


def judge(
    session: Session,
    details: Json,
    compare: Callable[[Json, Json], tuple[str, Json]],
    is_usable: Callable[[Json], bool] = is_answer,
) -> Outcome:
    if not is_usable(details["real"]):
        return Outcome("failed", f"real: {why(details['real'])}", details)
    if "virtual" not in details:
        reason = "no time was left" if session.cards else "there is no virtual card"
        return Outcome("failed", f"only the real side is saved, since {reason}", details)
    if not is_usable(details["virtual"]):
        return Outcome("failed", f"virtual: {why(details['virtual'])}", details)
    summary, details["comparison"] = compare(details["real"], details["virtual"])
    if details["real_limit_bytes"]:
        summary += f" (under a --gpu-limit of {details['real_limit_bytes'] / GIB:.1f} GiB)"
    if "real_under_memfit" in details:
        problem = why(details["real_under_memfit"])
        return Outcome("failed", f"it ran only without memfit ({problem}): {summary}", details)
    for name in ("real", "virtual"):
        if not is_answer(details[name]):
            return Outcome("failed", f"{name}: {why(details[name])}, after {summary}", details)
    return Outcome("done", summary, details)


def figures(side: Json) -> Json:
    """memfit's figures, or the allocator's own for a job that ran without it."""
    document = side["document"] or {}
    if not document.get("gpus"):
        row = side["rows"][-1] if side["rows"] else {}
        return {"verdict": document.get("verdict"), **{key: row.get(key) for key in FIGURES}}
    gpu = max(document["gpus"], key=lambda gpu: gpu["peak_reserved_bytes"] or 0)
    peaks = {key: gpu[f"peak_{key}_bytes"] for key in FIGURES}
    return {"verdict": document["verdict"], **peaks, "total_range": gpu["total_range_bytes"]}


def compare_peaks(real_side: Json, virtual_side: Json) -> tuple[str, Json]:
    real, virtual = figures(real_side), figures(virtual_side)
    words = [f"{key} {error(real[key], virtual[key])}" for key in FIGURES]
    in_range = None
    if real["total"] and virtual.get("total_range"):
        in_range = virtual["total_range"][0] <= real["total"] <= virtual["total_range"][1]
        words[-1] += " (in range)" if in_range else " (OUT OF RANGE)"
    if real["verdict"] == virtual["verdict"]:
        words.append(f"both {real['verdict']}")
    else:
        words.append(f"real {real['verdict'] or 'ran'}, virtual {virtual['verdict']}")
    return ", ".join(words), {"real": real, "virtual": virtual, "total_in_range": in_range}


def error(real: int | None, virtual: int | None) -> str:
    if not real or virtual is None:
        return "unknown"
    return "exact" if real == virtual else f"{100 * (virtual - real) / real:+.2f}%"


def workload(session: Session, arguments: str) -> list[str]:
    return session.python("jobs/observed.py", session.work / "workloads", *arguments.split())


def job(
    session: Session, arguments: str, allocator: str | None = None, source: str | None = None
) -> Outcome:
    if source and source not in session.cards:
        return Outcome("skipped", f"there is no card from the {source}")
    details, _ = session.both(
        "run",
        workload(session, arguments),
        variables={"PYTORCH_CUDA_ALLOC_CONF": allocator} if allocator else None,
        card=session.cards[source] if source else None,
    )
    return judge(session, {**details, "allocator": allocator}, compare_peaks)


def oom(session: Session) -> Outcome:
    """Asks for more than the card has. `explain` then reads the real error, as from a log."""
    batch = (session.limits()[0] or session.gpu["total_bytes"]) // SAMPLE_BYTES + 1
    details, real = session.both("run", workload(session, f"textbook_gpt batch={batch} vocab=2048"))
    # What memfit printed after the traceback would give the answer away.
    log = real.folder / "job.log"
    log.write_bytes(real.errors.read_bytes().partition(b"\nmemfit: ")[0])
    details["explain"] = session.run(session.memfit("explain", "--json", str(log)), 10)
    explained = details["explain"]["document"] or {}

    def compare(*sides: Json) -> tuple[str, Json]:
        found = [(side["document"] or {}).get("diagnosis") or {} for side in sides]
        words = [
            f"{name} {it.get('cause')} asking for {(it.get('requested_bytes') or 0) >> 20} MiB"
            for name, it in zip(("real", "virtual"), found)
        ]
        summary = "; ".join([*words, f"from the log, {explained.get('cause')}"])
        return summary, compare_peaks(*sides)[1]

    outcome = judge(session, details, compare)
    is_diagnosed = (details["real"]["document"] or {}).get("diagnosis") and explained.get("is_oom")
    if outcome.status == "done" and not is_diagnosed:
        return Outcome("failed", f"the real error wasn't diagnosed: {outcome.summary}", details)
    return outcome


def search(session: Session) -> Outcome:
    def compare(*sides: Json) -> tuple[str, Json]:
        keys = ("largest", "recommended", "limited_by", "verdict")
        real, virtual = ({k: side["document"]["results"][0][k] for k in keys} for side in sides)
        words = [f"{key} {real[key]} real and {virtual[key]} virtual" for key in keys[:2]]
        return ", ".join(words), {"real": real, "virtual": virtual}

    command = session.python("workloads/__main__.py", *SEARCHED.split())
    details, _ = session.both("fit", command, ["--steps=3", "--no-advice"])
    return judge(session, details, compare)


def convolutions(session: Session, benchmark: bool, count: int) -> Outcome:
    """Each mode has a process of its own, since PyTorch caches a choice for both."""

    def compare(real: Json, virtual: Json) -> tuple[str, Json]:
        predicted = {row["case"]: row["passes"] for row in virtual["rows"]}
        pairs = [
            (measured[call], predicted[row["case"]][name][call])
            for row in real["rows"]
            for name, measured in row["passes"].items()
            for call in ("first", "later")
            if call in measured and call in predicted.get(row["case"], {}).get(name, {})
        ]
        if not pairs:
            raise ValueError("no convolution ran on both sides")
        misses = [abs(ours - theirs) for theirs, ours in pairs]
        counts = {
            "calls": len(pairs),
            "exact": misses.count(0),
            "within_a_mib": sum(miss <= MIB for miss in misses),
            "median_miss_bytes": statistics.median_low(misses),
            "worst_miss_bytes": max(misses),
        }
        summary = "of {calls} calls, {exact} exact and {within_a_mib} within 1 MiB".format(**counts)
        shapes = f"{len(real['rows'])} of {count} shapes"
        return f"{shapes}; {summary}; worst {max(misses) / MIB:.0f} MiB off", counts

    # It stops by itself, in time for the virtual side if that has to come after it.
    seconds = (session.deadline - time.monotonic()) * (0.6 if session.side_by_side else 0.35)
    command = session.python("jobs/convolution_sample.py", int(benchmark), count, int(seconds))
    # A measured card scales the workspaces by its own samples, which would hide the model's error.
    card = session.cards.get("table")
    details, _ = session.both("run", command, ["--breakdown=never"], card=card, watched=False)
    return judge(session, details, compare, lambda side: bool(side["rows"]))


def operators(session: Session, count: int) -> Outcome:
    def compare(real: Json, virtual: Json) -> tuple[str, Json]:
        predicted = {(row["family"], row["case"]): row for row in virtual["rows"]}
        misses: dict[str, list[int]] = {}
        for row in real["rows"]:
            ours = predicted.get((row["family"], row["case"]), {})
            for name in {"forward", "backward"} & row.keys() & ours.keys():
                misses.setdefault(row["family"], []).append(ours[name]["peak"] - row[name]["peak"])
        if not misses:
            raise ValueError("no operator ran on both sides")
        counts = {
            family: {"passes": len(all_), "exact": all_.count(0), "lowest_bytes": min(all_)}
            for family, all_ in misses.items()
        }
        words = [f"{family} {it['exact']}/{it['passes']}" for family, it in counts.items()]
        return f"passes with the exact peak: {', '.join(words)}", counts

    command = session.python("jobs/operator_sample.py", count)
    details, _ = session.both("run", command, ["--breakdown=never"], watched=False)
    # A call that the virtual GPU refuses fails its run, and leaves the other rows good.
    return judge(session, details, compare, lambda side: bool(side["rows"]))


def nccl(session: Session, every_card: bool) -> Outcome:
    ranks = session.card_count if every_card else 2
    if session.card_count < (3 if every_card else 2):
        return Outcome("skipped", f"it needs {'over ' * every_card}two cards")

    def compare(*sides: Json) -> tuple[str, Json]:
        real, virtual = (
            {row["after"]: row["grown_bytes"] for row in side["rows"] if row["rank"] == 0}
            for side in sides
        )
        words = [f"{k} {real[k] / MIB:.0f}/{virtual[k] / MIB:.0f}" for k in real if k in virtual]
        return f"real/virtual MiB after {', '.join(words)}", {"real": real, "virtual": virtual}

    card = next(iter(session.cards.values()), None)
    details, _ = session.both(
        "run",
        session.python("jobs/nccl_footprint.py", ranks),
        variables={"CUDA_VISIBLE_DEVICES": ",".join(session.uuids)} if session.uuids else None,
        card=card and f"{ranks}x{card}",
    )
    return judge(session, details, compare)
