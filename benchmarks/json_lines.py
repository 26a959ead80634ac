"""Indexing, reopening and reading JSON Lines."""

import array
import json
import os
import time

import numpy as np

from benchmarks.harness import OURS, Row, in_fresh_process, interleave
from laymap.formats import jsonl

LINES = 200_000
GROWTH = 10
DRAWS = 10_000
ROUNDS = 5

LOOP = "a Python loop over lines"
SEEKING = "os.pread at known offsets, and json.loads"

REOPENING = """
import json, sys
import laymap
from benchmarks.harness import status_bytes

laymap.open(sys.argv[1])
before = status_bytes()
records = laymap.open(sys.argv[2])
print(json.dumps(status_bytes() - before))
"""


def run(scratch):
    small, large = write(scratch, LINES), write(scratch, LINES * GROWTH)
    seconds = []
    for path, count in ((small, LINES), (large, LINES * GROWTH)):
        sides = {
            OURS: lambda path=path: jsonl.open(path, cache=False).offsets,
            LOOP: lambda path=path: line_bounds(path)[:-1],
        }
        work = f"JSON Lines: first index of {count:,} lines"
        timings = interleave(work, sides, rounds=ROUNDS, digest=lambda found: found.tobytes())
        seconds.append(timings.median(OURS))
        yield timings.row(floor=2, goal=4)
    yield Row(
        f"JSON Lines: indexing {GROWTH} times the lines",
        note=f"{seconds[1] / seconds[0]:.1f} times the time",
    )
    yield reopening(small, large)
    yield random_values(large)


def write(scratch, count):
    """Lines of 280 bytes on average."""
    path = scratch / f"lines-{count}.jsonl"
    if not path.exists():
        words = np.random.default_rng(0).integers(10, 92, count).tolist()
        with open(path, "w") as file:
            file.writelines(
                f'{{"id": {n}, "text": "{"word " * k}"}}\n' for n, k in enumerate(words)
            )
        time.sleep(0.1)  # The cache keeps nothing of a file that has only just changed.
    return path


def line_bounds(path):
    bounds, offset = array.array("q", [0]), 0
    with open(path, "rb", buffering=1 << 20) as file:
        for line in file:
            bounds.append(offset := offset + len(line))
    return bounds


def reopening(small, large):
    for path in (small, large):
        jsonl.open(path)
    work = f"JSON Lines: reopen {LINES * GROWTH:,} lines"
    timings = interleave(work, {OURS: lambda: jsonl.open(large)}, rounds=ROUNDS)
    private = in_fresh_process(REOPENING, small, large)
    return Row(work, seconds=timings.median(OURS), note=f"{private / 1024:,.0f} KiB private")


def open_ours(paths):
    values = jsonl.open_values(paths)
    return lambda positions: sum(value["id"] for value in values.batch(positions))


def open_seeking(paths, bounds):
    file = open(paths[0], "rb", buffering=0)  # noqa: SIM115

    def value(n):
        return json.loads(os.pread(file.fileno(), bounds[n + 1] - bounds[n], bounds[n]).decode())

    return lambda positions: sum(value(position)["id"] for position in positions)


def random_values(path):
    ours, theirs = open_ours([path]), open_seeking([path], line_bounds(path))
    batches = np.random.default_rng(0).integers(0, LINES * GROWTH, (DRAWS // 100, 100)).tolist()
    sides = {OURS: lambda: sum(map(ours, batches)), SEEKING: lambda: sum(map(theirs, batches))}
    return interleave("JSON Lines: random values", sides, units=DRAWS, digest=int).row()


def slow_disk_cases(scratch):
    path = write(scratch, LINES * GROWTH)
    bounds = line_bounds(path)

    def open_peer(paths):
        return open_seeking(paths, bounds)

    return [("JSON Lines values", SEEKING, [path], open_ours, open_peer, LINES * GROWTH)]
