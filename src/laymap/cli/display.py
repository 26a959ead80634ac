"""Tables, sizes, JSON and progress bars. Text from files is always shown as plain text."""

import contextlib
import json
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from laymap.errors import printable

_MAX_TABLE_ROWS = 200


def print_json(value: object) -> None:
    """Print strict JSON: NaN and the infinities, which it lacks, become null."""
    print(json.dumps(_finite(value), indent=2, default=str))


def _finite(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def size_text(size: float) -> str:
    """A number of bytes, in the largest binary unit that fits."""
    power = min(int(math.log(max(size, 1), 1024)), 4)
    return f"{size / 1024**power:,.1f} {'KMGT'[power - 1]}iB" if power else f"{size:,.0f} B"


def time_text(seconds: float) -> str:
    """A duration, in the largest unit that fits."""
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:,.2f} {unit}"


def cell_text(value: object) -> str:
    """A value as one line that is safe for a terminal."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.6g}"
    if isinstance(value, Mapping):
        return "; ".join(f"{cell_text(key)} {cell_text(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return f"({', '.join(printable(str(item)) for item in value)})" if value else ""
    return "" if value is None else printable(str(value))


def print_facts(facts: Mapping[str, Any]) -> None:
    """Print single values as aligned lines, then each list of dicts as a table."""
    tables = {
        name: value
        for name, value in facts.items()
        if isinstance(value, list) and value and isinstance(value[0], Mapping)
    }
    width = max(map(len, facts), default=0)
    for name, value in facts.items():
        if name not in tables and value not in (None, []):
            print(f"{name.replace('_', ' '):<{width}}  {cell_text(value)}")
    for name, rows in tables.items():
        print_table(name.replace("_", " "), rows)


def print_table(title: str, rows: Sequence[Mapping[str, Any]]) -> None:
    """Print rows under their keys, numbers to the right. No cell is ever cut to fit."""
    print(f"\n{printable(title)}")
    shown = rows[:_MAX_TABLE_ROWS]
    columns = []
    for key in dict.fromkeys(key for row in shown for key in row):
        cells = [key.replace("_", " "), *(cell_text(row.get(key)) for row in shown)]
        align = str.rjust if type(shown[0].get(key)) in (int, float) else str.ljust
        width = max(map(len, cells))
        columns.append([align(cell, width) for cell in cells])
    for line in zip(*columns, strict=True):
        print("  " + "  ".join(line).rstrip())
    if len(rows) > len(shown):
        print(f"  ... and {len(rows) - len(shown):,} more, which --json lists")


@contextlib.contextmanager
def progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """Give a callback of (done, total) that draws a bar if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    from laymap.records.catalog import reporting

    with Progress(console=Console(stderr=True), transient=True) as bars:
        task = bars.add_task(description, total=None)
        indexing = bars.add_task("Indexing shards", visible=False)

        def show_indexing(done: int, total: int) -> None:
            bars.update(indexing, completed=done, total=total, visible=done < total)

        with reporting(show_indexing):
            yield lambda done, total: bars.update(task, completed=done, total=total)
