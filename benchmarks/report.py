"""Put the latest results into the manual: its tables, and the README's chart."""

import dataclasses
import json
import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.harness import Row

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "build" / "benchmarks"

LIBRARIES = (
    "numpy",
    "pyarrow",
    "bagz",
    "lmdb",
    "array-record",
    "safetensors",
    "runai-model-streamer",
    "webdataset",
    "wids",
    "tfrecord",
    "kaldi-native-io",
    "onnx",
    "gguf",
    "grain",
    "litdata",
    "pocketsphinx",
    "pyttb",
    "pandas",
    "torch",
    "ray",
)
HEADLINE = {
    "Open a safetensors model": ("open safetensors and take every view", "torch|safe_open"),
    "Open a PyTorch checkpoint": ("open a PyTorch checkpoint .*: whisper-tiny", ""),
    "Open an ONNX voice": ("open ONNX .* piper .*", ""),
    "Open a GGUF model": ("open GGUF .* large.*", ""),
    "Load a model, cold, local disk": ("local disk: .* `tensors`.*", "runai"),
    "Load a model, cold, 2 ms disk": ("2 ms disk: .* `tensors`.*", "runai"),
    "Open tar shards, first time": ("WebDataset, first index, samples of 4 KB", ""),
    "Open 10M RecordIO records, first time": ("open 10,000,000 records, first time", ""),
    "The same again, from laymap's cache": ("open 10,000,000 records, again", ""),
    "Random WebDataset samples, 4 KB": ("WebDataset, random samples of 4 KB", ""),
    "Random batches, warm, 4 KB": ("warm `batches` of 256, 4 KB", ""),
    "Random batches, warm, 100 B": ("warm `batches` of 256, 100 B", ""),
    "Random batches, cold, 4 KB": ("cold `batches`, 4 KB", "array-record"),
    "Random batches, 2 ms disk, 24 KB": ("2 ms disk: `batches`, 24 KB", ""),
    "Random batches, every byte used, 4 KB": ("warm `batches`, every byte consumed, 4 KB", ""),
    "An epoch of JPEG images, warm": ("an epoch of .* images, warm", ""),
}
"""For each label, patterns for the work and the peer. Of several rows, the lowest is shown."""


def figure(number):
    if number is None:
        return ""
    return f"{number:,.0f}" if number >= 10 else f"{number:.2f}"


def duration(seconds):
    if seconds is None:
        return ""
    scale, unit = next(
        (s, u)
        for s, u in ((1, "s"), (1e3, "ms"), (1e6, "µs"), (1e9, "ns"))
        if seconds * s >= 1 or u == "ns"
    )
    return f"{seconds * scale:.3g} {unit}"


def table(rows):
    lines = ["| Work | Against | Ratio | Quartiles | laymap | Note |", "|---" * 6 + "|"]
    for row in rows:
        spread = " to ".join(map(figure, row.spread or ()))
        cells = (row.work, row.against, figure(row.ratio), spread, duration(row.seconds), row.note)
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def headline_row(rows, label):
    work, peer = HEADLINE[label]
    own = [row for row in rows if re.fullmatch(work, row.work) and re.search(peer, row.against)]
    return own and dataclasses.replace(min(own, key=lambda row: row.ratio), work=label)


def summary(rows):
    lines = [f"| {row.work} | {row.against} | {figure(row.ratio)} |" for row in rows]
    return "\n".join(["| Work | Against | Ratio |", "|---|---|---|", *lines])


def progress_line(row):
    """A row for whoever runs the benchmarks, with the project's targets, which the manual omits."""
    targets = f" floor {figure(row.floor) or '-'}, goal {figure(row.goal) or '-'}"
    missed = ": MISSED" if row.floor and row.ratio is not None and row.ratio < row.floor else ""
    return table([row]).splitlines()[-1] + (targets + missed if row.floor or row.goal else "")


def machine():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    libraries = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    system = f"Linux {platform.release().split('-')[0]}, Python {platform.python_version()}"
    hardware = f"{os.cpu_count()} cores of {processor}, {memory:.0f} GiB"
    return f"{hardware}, {system}.\n{libraries}, MXNet 1.9.1."


def chart(rows, path):
    drawing = Figure(figsize=(9, 0.36 * len(rows) + 0.8), layout="constrained")
    axes = drawing.subplots()
    bars = axes.barh(
        [f"{row.work}  vs  {row.against.partition('(')[0].replace('`', '')}" for row in rows],
        [row.ratio - 1 for row in rows],
        left=1,
        color=["C0" if row.ratio >= 1 else "C3" for row in rows],
    )
    for bar, row in zip(bars, rows, strict=True):
        axes.text(
            max(row.ratio, 1) * 1.1, bar.get_center()[1], f"{figure(row.ratio)}x", va="center"
        )
    axes.set(
        xscale="log",
        xlim=(0.3, 12 * max(row.ratio for row in rows)),
        xlabel="laymap's speed over the other's",
    )
    axes.invert_yaxis()
    drawing.savefig(path, dpi=90)


def fill(page, name, text):
    pattern = rf"(?s)(<!-- {name} -->\n).*?(<!-- /{name} -->)"
    page.write_text(
        re.sub(pattern, lambda found: f"{found[1]}{text}\n{found[2]}", page.read_text())
    )


def publish():
    page, everything = ROOT / "docs" / "performance.md", []
    for file in sorted(RESULTS.glob("*.json")):
        rows = [Row(**row) for row in json.loads(file.read_text())]
        fill(page, file.stem, table(rows))
        everything += rows
    fill(page, "machine", machine())
    found = [headline_row(everything, label) for label in HEADLINE]
    if all(found):
        fill(page, "summary", summary(found))
        chart(found, ROOT / "docs" / "speed.png")
