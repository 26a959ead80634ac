"""A chart of comparisons; needs the `plot` extra."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from laymap.bench.measure import Comparison
from laymap.storage import atomic_write


def draw(results: Sequence[Comparison], measures: Mapping[str, str], path: Path) -> None:
    """One row of panels for each input, and one panel of two bars for each measure."""
    figure = Figure(figsize=(3 * len(measures), 2.6 * len(results)), layout="constrained")
    panels = figure.subplots(len(results), len(measures), squeeze=False)
    for result, row in zip(results, panels, strict=True):
        row[0].set_ylabel(f"{result.format}, {result.cache}")
        for (name, label), panel in zip(measures.items(), row, strict=True):
            values = [
                side and getattr(side.median, name) for side in (result.mapped, result.in_memory)
            ]
            text = EngFormatter("B" if name.endswith("bytes") else "s", places=1)
            bars = panel.bar(
                ["mapped", "in memory"], [value or 0 for value in values], color=["C0", "C7"]
            )
            panel.bar_label(
                bars, ["not measured" if value is None else text(value) for value in values]
            )
            panel.set(title=label, yticks=[], ymargin=0.15)
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower())
