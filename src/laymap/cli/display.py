"""Tables, sizes, JSON and progress bars. Text from files is always shown as plain text."""

import contextlib
import json
import math
import os
import shutil
import sys
import textwrap
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from laymap.errors import printable
from laymap.storage.progress import listening

_MAX_TABLE_ROWS = 200
_MIN_WIDTH = 40
_MIN_CELL_WIDTH = 10


def print_json(value: object) -> None:
    """Print `json_text`."""
    print(json_text(value))


def json_text(value: object) -> str:
    """Strict JSON. The numbers that it lacks become "NaN", "Infinity" and "-Infinity"."""
    return json.dumps(_finite(value), indent=2, default=str)


def _finite(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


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
        return "; ".join(f"{cell_text(key)} {_inner_text(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return f"({', '.join(printable(str(item)) for item in value)})" if value else ""
    return "" if value is None else printable(str(value))


def _inner_text(value: object) -> str:
    return f"{{{cell_text(value)}}}" if isinstance(value, Mapping) else cell_text(value)


def terminal_width() -> int:
    """The columns to fit; 80 if the output is no terminal."""
    return max(shutil.get_terminal_size().columns, _MIN_WIDTH)


def print_facts(facts: Mapping[str, Any], most_rows: int | None = None) -> bool:
    """Print single values as aligned lines, then each list of dicts as a table, if there is any.

    With `most_rows`, tables are cut to that and long values to two lines.
    """
    tables = {
        name: value
        for name, value in facts.items()
        if isinstance(value, list) and value and isinstance(value[0], Mapping)
    }
    lines = {
        name.replace("_", " "): size_text(value) if name == "stored_bytes" else cell_text(value)
        for name, value in facts.items()
        if name not in tables and value not in (None, [], {})
    }
    indent = max(map(len, lines), default=0) + 2
    for name, text in lines.items():
        room = max(terminal_width() - indent, _MIN_CELL_WIDTH)
        if most_rows is not None and os.sep in text and " " not in text:
            text = _cut(text, room)
        wrapped = (
            [text]
            if most_rows is None
            else textwrap.wrap(text, room, max_lines=2, placeholder=" ...")
        )
        print(name.ljust(indent) + f"\n{' ' * indent}".join(wrapped))
    for name, rows in tables.items():
        print_table(name.replace("_", " "), rows, most_rows and max(most_rows // len(tables), 3))
    return bool(tables)


def print_table(
    title: str,
    rows: Sequence[Mapping[str, Any]],
    most_rows: int | None = None,
    *,
    blank_line: bool = True,
) -> None:
    """Print rows under their keys, numbers to the right.

    With `most_rows`, the table is cut to that and to the terminal's width; else no cell is cut.
    """
    print("\n" * blank_line + printable(title))
    shown = rows[: most_rows or _MAX_TABLE_ROWS]
    columns = {
        key: [key.replace("_", " "), *(cell_text(row.get(key)) for row in shown)]
        for key in dict.fromkeys(key for row in shown for key in row)
    }
    widths = {key: max(map(len, cells)) for key, cells in columns.items() if any(cells[1:])}
    numeric = {key for key in widths if any(type(row.get(key)) in (int, float) for row in shown)}
    while most_rows and sum(widths.values()) + 2 * len(widths) > terminal_width():
        widest = max(widths, key=lambda key: 0 if key in numeric else widths[key])
        if widest in numeric or widths[widest] <= _MIN_CELL_WIDTH:
            widths.popitem()
        else:
            widths[widest] -= 1
    for line in range(len(shown) + 1):
        cells = (
            (str.rjust if key in numeric else str.ljust)(_cut(columns[key][line], width), width)
            for key, width in widths.items()
        )
        print("  " + "  ".join(cells).rstrip())
    if len(rows) > len(shown):
        print(f"  ... and {len(rows) - len(shown):,} more, which --json lists")


def _cut(text: str, width: int) -> str:
    """Names and paths differ most at their ends, so the middle goes."""
    start = (width - 2) // 3
    return text if len(text) <= width else f"{text[:start]}..{text[start + 2 - width :]}"


@contextlib.contextmanager
def progress(description: str, unit: str = "bytes") -> Iterator[Callable[[int, int], None]]:
    """Draw bars, with a percentage and a rate, if standard error is a terminal.

    Gives a callback of (done, total). Passes that laymap itself reports get bars of their own.
    """
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = [TextColumn("{task.description}"), BarColumn(), TaskProgressColumn()]
    with Progress(
        *columns, TextColumn("{task.fields[rate]}"), console=Console(stderr=True), transient=True
    ) as bars:
        tasks = {description: (bars.add_task(description, total=None, rate=""), time.monotonic())}

        def show(task: str, done: int, total: int, unit: str) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(task, rate=""), time.monotonic()
            bar, started = tasks[task]
            speed = done / max(time.monotonic() - started, 0.01)
            rate = f"{size_text(speed)}/s" if unit == "bytes" else f"{speed:,.0f} {unit}/s"
            is_running = done < total or task == description
            bars.update(bar, completed=done, total=total, rate=rate, visible=is_running)

        with listening(show):
            yield lambda done, total: show(description, done, total, unit)
