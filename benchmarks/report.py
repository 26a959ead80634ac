"""Put the latest results into the manual: its tables, and the README's chart."""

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
    "pocketsphinx",
    "pyttb",
    "pandas",
    "torch",
    "ray",
)
HEADLINE = (
    ("open 10,000,000 records, again", "MXNet"),
    ("open a 2 GB model and read 100 senones", "mmap=False"),
    ("open safetensors and take every view", "safetensors.numpy.load_file"),
    ("warm batch of 256, 4 KB", "MXNet"),
    ("cold `batch` of 256, 4 KB", "plain numpy.memmap"),
    ("1,000,000 nearest look-ups, random", "PocketSphinx"),
    ("warm batch of 256, 4 KB", None),
    ("cold `batch` of 256, 4 KB", None),
    ("warm batch, every byte consumed, 4 KB", None),
    ("warm batch of 256, 100 B", None),
)
"""Each row's work and peer; None takes the first row, which is against the fastest peer."""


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
        [f"{row.work.replace('`', '')}  vs  {row.against}" for row in rows],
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
    found = [
        next((row for row in everything if row.work == work and peer in (None, row.against)), None)
        for work, peer in HEADLINE
    ]
    if all(found):
        chart(found, ROOT / "docs" / "speed.png")
