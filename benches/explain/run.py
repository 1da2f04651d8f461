"""Measures `memfit explain` on large logs and `memfit report` on long records.

Build with --release and put that memfit on PATH. Inputs are made here and piped in, so nothing
large is written. Times are memfit's own CPU seconds, which a busy machine disturbs least.
"""

from __future__ import annotations

import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MIB, GIB, DAY = 1 << 20, 1 << 30, 24 * 3600
FAILURE = b"\n[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n"
LINES = {
    "plain": "2025-03-01 12:00:{s:02d},123 INFO [rank{r}]: step {n} loss {x:.4f} mem 31.2 GiB\n",
    "progress bars": "\r\x1b[32m {s}%|████▌     | {n}/90000 [02:{s:02d}<52:26, {x:.2f}it/s]\x1b[0m",
    "container JSON": '{{"log":"step {n} loss {x:.4f} lr 3.0e-04 tokens/s 41250\\n",'
    '"stream":"stderr","time":"2025-03-01T12:00:{s:02d}.123456789Z"}}\n',
    "one line": "step {n} loss {x:.4f} ",
}
#: The slowest kinds of log, which have no target.
WORST_LINES = {"very short lines": "{r}\n", "nothing but errors": FAILURE.decode()[1:]}


def measure(arguments: list[str], chunks: Iterator[bytes]) -> tuple[Any, float, int]:
    """Memfit's JSON, CPU seconds and peak resident bytes for this input."""
    command = ["memfit", *arguments, "--json", "-"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process:
        assert process.stdin and process.stdout
        with process.stdin:
            process.stdin.writelines(chunks)
        answer = json.load(process.stdout)
        # This process's own size is inherited, so the peak is an upper bound.
        _, process.returncode, usage = os.wait4(process.pid, 0)
    return answer, usage.ru_utime + usage.ru_stime, usage.ru_maxrss << 10


def log(line: str, size: int) -> Iterator[bytes]:
    draw = random.Random(7).random
    block = "".join(line.format(n=n, s=n % 60, r=n % 8, x=draw() * 4) for n in range(9000)).encode()
    yield from (block for _ in range(size // len(block) + 1))
    yield FAILURE


def spikes(seconds: int) -> dict[int, int]:
    """One sample in every ten minutes stands out, each with its own size."""
    return {tenth: 40 * GIB + tenth for tenth in range(3001, seconds * 10, 6000)}


def record(seconds: int, gpus: int) -> Iterator[bytes]:
    """The worst case: a sample every tenth of a second, and a step every second."""
    head, peaks = '{"format":1,"run":"a",', spikes(seconds)
    card = {"name": "H100", "virtual": False, "capacity_bytes": 80 * GIB}
    start = {"command": ["train"], "unix_time": 0, "host_total_bytes": GIB << 10}
    yield (head + json.dumps({"type": "start", **start, "gpus": [card] * gpus})[1:] + "\n").encode()
    sizes = {f"{name}_bytes": 70 * GIB for name in ("allocated", "reserved", "total")}
    on_gpus = json.dumps(
        [{"index": index, **sizes} for index in range(gpus)], separators=(",", ":")
    )
    for second in range(seconds):
        samples = "".join(
            f'{head}"type":"sample","seconds":{tenth / 10},"cache_bytes":{GIB},"gpus":{on_gpus},'
            f'"host_bytes":{peaks.get(tenth, 20 * GIB + tenth % 977 * MIB)}}}\n'
            for tenth in range(second * 10, second * 10 + 10)
        )
        yield f'{samples}{head}"type":"step","seconds":{second}.9,"step":{second}}}\n'.encode()


def read_log(name: str, size: int) -> tuple[float, bool]:
    answer, seconds, resident = measure(["explain"], log({**LINES, **WORST_LINES}[name], size))
    assert answer["requested_bytes"] == 2 * GIB, answer
    speed = size / seconds / 1e6
    print(f"{size // GIB} GiB log, {name}: {speed:.0f} MB/s in {resident / MIB:.0f} MiB")
    return seconds, speed >= 200 and resident < 50 * MIB


def read_record(days: int, gpus: int) -> tuple[float, bool]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.html")
        _, seconds, _ = measure(["report", f"--html={path}"], record(days * DAY, gpus))
        page = path.read_bytes()
    data = json.loads(page.split(b'type="application/json">')[1].split(b"</script>")[0])
    wanted = set(spikes(days * DAY).values())
    kept = wanted & set(data["runs"][0]["details"]["timeline"]["host"])
    print(
        f"{days * 24} h record, {gpus} GPUs: {seconds:.1f} s, a page of {len(page) / 1e6:.1f} MB, "
        f"{len(kept)} of {len(wanted)} spikes kept"
    )
    return seconds, len(page) < 5e6 and kept == wanted


def main() -> int:
    results = {name: read_log(name, GIB) for name in LINES}
    for name in WORST_LINES:
        read_log(name, GIB)
    results["ten logs"] = read_log("plain", 10 * GIB)
    results.update(wide=read_record(1, 8), day=read_record(1, 1), days=read_record(10, 1))
    ratios = [results[a][0] / results[b][0] for a, b in [("ten logs", "plain"), ("days", "day")]]
    print("Ten times the size takes {:.1f} times as long (log) and {:.1f} (record)".format(*ratios))
    return 0 if all(is_met for _, is_met in results.values()) and max(ratios) < 12.5 else 1


if __name__ == "__main__":
    sys.exit(main())
