"""Reports the peak and the first allocations of a fixed sample of operators, in both passes.

Usage: operator_sample.py COUNT

These are the operators whose scratch memory comes from a library, or from what the driver says of
the card. Each family draws COUNT shapes, but `assorted` is a list.
"""

from __future__ import annotations

import gc
import random
import sys
from typing import Any, Callable

import torch
from operator_families import FAMILIES
from reporting import outside_allocator, report


def traced(call: Callable[[], Any]) -> tuple[Any, dict[str, Any]]:
    """The first sizes that were asked for, with frees as negative ones, and the peak of all."""
    torch.cuda.memory._record_memory_history("all", context=None, max_entries=100_000)
    try:
        result = call()
        torch.cuda.synchronize()
        events = torch.cuda.memory._snapshot()["device_traces"][0]
    finally:
        torch.cuda.memory._record_memory_history(None)
    signs = {"alloc": 1, "free_requested": -1}
    sizes = [signs[it["action"]] * it["size"] for it in events if it["action"] in signs]
    held = peak = 0
    for size in sizes:
        held += size
        peak = max(peak, held)
    return result, {"peak": peak, "sizes": sizes[:60]}


def measure(prepare: Callable[[], Callable[[], Any]]) -> dict[str, Any]:
    passes: dict[str, Any] = {}
    try:
        result, passes["forward"] = traced(prepare())
        output = result[0] if isinstance(result, (tuple, list)) else result
        if output.requires_grad:
            passes["node"] = type(output.grad_fn).__name__
            gradient = torch.ones_like(output)
            _, passes["backward"] = traced(lambda: output.backward(gradient))
    except RuntimeError as error:
        passes["error"] = str(error).partition("\n")[0][:200]
    return passes


def main(count: int) -> None:
    # cuBLAS keeps a workspace for each thread, which would be put down to the first case.
    for dtype in (torch.float32, torch.bfloat16):
        weight = torch.ones(64, 64, device="cuda", dtype=dtype, requires_grad=True)
        torch.addmm(weight[0], weight, weight).sum().backward()
    gc.freeze()
    for family, cases in FAMILIES.items():
        for case, (described, prepare) in enumerate(cases(random.Random(family), count)):
            before = outside_allocator()
            passes = measure(prepare)
            gc.collect()
            torch.cuda.empty_cache()
            grown = outside_allocator() - before
            report(family=family, case=case, **described, **passes, outside_grown=grown)


if __name__ == "__main__":
    main(int(sys.argv[1]))
