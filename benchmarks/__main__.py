"""`python -m benchmarks [TOPIC ...]` measures, and writes the figures into the manual."""

import argparse
import compileall
import dataclasses
import importlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import report

TOPICS = (
    *("records", "archives", "tfrecords", "json_lines", "kaldi_tables", "training", "disks"),
    *("networks", "checkpoints", "onnx_models", "gguf_models", "sphinx", "tensors", "commands"),
)


def measure(topic, scratch):
    os.environ["LAYMAP_CACHE"] = str(scratch / "cache")
    compileall.compile_dir(report.ROOT / "src", quiet=1)  # As installing does.
    rows = []
    for row in importlib.import_module(f"benchmarks.{topic}").run(scratch):
        print(report.progress_line(row), flush=True)
        rows.append(dataclasses.asdict(row))
    report.RESULTS.mkdir(parents=True, exist_ok=True)
    (report.RESULTS / f"{topic}.json").write_text(json.dumps(rows))
    report.publish()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", default=TOPICS, help=", ".join(TOPICS))
    parser.add_argument("--scratch", type=Path, help="keep generated inputs here between runs")
    arguments = parser.parse_args()
    if len(arguments.topics) > 1:  # A process each, so that no topic's settings reach another.
        options = ["--scratch", arguments.scratch] if arguments.scratch else []
        for topic in arguments.topics:
            subprocess.run([sys.executable, "-m", "benchmarks", topic, *options], check=True)
    else:
        with tempfile.TemporaryDirectory() as temporary:
            scratch = arguments.scratch or Path(temporary)
            scratch.mkdir(parents=True, exist_ok=True)
            measure(arguments.topics[0], scratch)
