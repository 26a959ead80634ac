"""`laymap bench`"""

import importlib.util
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from laymap.bench.measure import Comparison, Side, compare
from laymap.cli.display import print_json, print_table, progress, size_text, time_text
from laymap.cli.options import (
    AsJson,
    AsRecords,
    Force,
    FormatName,
    LayoutName,
    OpenerOptions,
    refuse_overwrite,
    target_of,
)

_MODEL_BYTES = 256 << 20
_RECORDS = 50_000

_MEASURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "first_value": ("time to first value", time_text),
    "random_item": ("random access, per item", time_text),
    "full_pass": ("full pass", time_text),
    "private_bytes": ("private memory", size_text),
}


def bench(
    path: Annotated[
        str | None, typer.Argument(help="By default, a generated model and record set.")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Fresh processes for each side.")] = 3,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the run into this .png or .svg file.")
    ] = None,
    options: OpenerOptions = None,
    format: FormatName = None,
    layout: LayoutName = None,
    as_records: AsRecords = False,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Compare mapping a file with loading it into memory."""
    if plot is not None:
        refuse_overwrite(force, plot)
        if importlib.util.find_spec("matplotlib") is None:
            raise typer.BadParameter("--plot needs matplotlib, which the `plot` extra installs")
        if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise typer.BadParameter("--plot writes a .png, .svg or .pdf file")
    results = []
    with tempfile.TemporaryDirectory(prefix="laymap-") as scratch:
        for target in [path] if path else _generated(scratch):
            found = target_of(target, options, format, layout, as_records)
            with progress("Measuring", "runs") as advance:
                own = compare(target, found.format, found.options, rounds, advance)
            results.append(own)
            for result in () if as_json else own:
                _show(result)
    if as_json:
        print_json([_as_dict(*own) for own in results])
    if plot is not None:
        from laymap.bench.plot import draw

        draw(
            [result for own in results for result in own],
            {name: label for name, (label, _) in _MEASURES.items()},
            plot,
        )


def _generated(folder: str) -> list[str]:
    from laymap.bench.samples import write_records
    from laymap.formats.sphinx.synthetic import write_model

    model, records = os.path.join(folder, "model"), os.path.join(folder, "records.rec")
    with progress("Generating"):
        write_model(model, _MODEL_BYTES)
        write_records(records, _RECORDS, 2000, 6000)
    return [model, records]


def _as_dict(warm: Comparison, cold: Comparison | None = None) -> dict[str, Any]:
    def figures(side: Side | None) -> dict[str, Any] | None:
        if side is None:
            return None
        spread = {"least": side.least._asdict(), "greatest": side.greatest._asdict()}
        return side.median._asdict() | spread

    def sides(result: Comparison) -> dict[str, Any]:
        return {"mapped": figures(result.mapped), "in_memory": figures(result.in_memory)}

    facts = {"path": warm.path, "format": warm.format, "size": warm.size}
    return {**facts, **sides(warm), "cold": cold and sides(cold)}


def _show(result: Comparison) -> None:
    rows = []
    for name, (label, text) in _MEASURES.items():
        if (mapped := getattr(result.mapped.median, name)) is not None:
            row = {"measure": label, "mapped": _cell(result.mapped, name, text)}
            row["in memory"] = _cell(result.in_memory, name, text)
            if result.in_memory and mapped:
                row["ratio"] = f"{getattr(result.in_memory.median, name) / mapped:,.2f}"
            rows.append(row)
    print_table(f"{result.path}: {result.format}, {size_text(result.size)}, {result.cache}", rows)


def _cell(side: Side | None, name: str, text: Callable[[float], str]) -> str:
    """A median, with half the distance between the extremes as a share of it."""
    if side is None:
        return "does not fit"
    median, least, greatest = (getattr(figures, name) for figures in side)
    return f"{text(median)} +-{(greatest - least) / 2 / median:.0%}" if median else text(median)
