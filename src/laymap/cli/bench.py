"""`laymap bench`"""

import importlib.util
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from laymap.bench.measure import Comparison, compare
from laymap.cli.display import print_json, print_table, progress, size_text, time_text
from laymap.cli.options import AsJson, Force, OpenerOptions, keywords, refuse_overwrite
from laymap.formats.detection import detect, function_named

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
            chosen = keywords(options, function_named(detect(target)[0].opener))
            with progress("Measuring") as advance:
                results.append(compare(target, chosen, rounds, advance))
            if not as_json:
                _show(results[-1])
    if as_json:
        print_json([_as_dict(result) for result in results])
    if plot is not None:
        from laymap.bench.plot import draw

        draw(results, {name: label for name, (label, _) in _MEASURES.items()}, plot)


def _generated(folder: str) -> list[str]:
    from laymap.bench.samples import write_records
    from laymap.formats.sphinx.synthetic import write_model

    model, records = os.path.join(folder, "model"), os.path.join(folder, "records.rec")
    with progress("Generating"):
        write_model(model, _MODEL_BYTES)
        write_records(records, _RECORDS, 2000, 6000)
    return [model, records]


def _as_dict(result: Comparison) -> dict[str, Any]:
    in_memory = result.in_memory and result.in_memory._asdict()
    return {**result._asdict(), "mapped": result.mapped._asdict(), "in_memory": in_memory}


def _show(result: Comparison) -> None:
    rows = []
    for name, (label, text) in _MEASURES.items():
        mapped, loaded = getattr(result.mapped, name), getattr(result.in_memory, name, None)
        if mapped is not None:
            row = {"measure": label, "mapped": text(mapped), "in memory": "does not fit"}
            if loaded is not None:
                row["in memory"] = text(loaded)
                row["in memory / mapped"] = f"{loaded / mapped:,.2f}" if mapped else ""
            rows.append(row)
    print_table(f"{result.path}: {result.format}, {size_text(result.size)}", rows)
