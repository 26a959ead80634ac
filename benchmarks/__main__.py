"""`python -m benchmarks [TOPIC ...]` measures, and keeps the rows in `build/benchmarks`."""

import argparse
import dataclasses
import importlib
import json
import os
import tempfile
from pathlib import Path

RESULTS = Path(__file__).parents[1] / "build" / "benchmarks"


def measure(topic, scratch):
    os.environ["LAYMAP_CACHE"] = str(scratch / "cache")
    rows = []
    for row in importlib.import_module(f"benchmarks.{topic}").run(scratch):
        print(row, flush=True)
        rows.append(dataclasses.asdict(row))
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{topic}.json").write_text(json.dumps(rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="+")
    parser.add_argument("--scratch", type=Path, help="keep generated inputs here between runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = arguments.scratch or Path(temporary)
        scratch.mkdir(parents=True, exist_ok=True)
        for topic in arguments.topics:
            measure(topic, scratch)
