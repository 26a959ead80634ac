"""`laymap info`"""

import itertools
import sys
from typing import Annotated, Any

import typer

from laymap.cli.display import print_facts, print_json, print_table, progress, size_text
from laymap.cli.options import AsJson, AsRecords, FormatName, LayoutName, OpenerOptions, target_of
from laymap.layout import Extent, byte_map

_BAR_WIDTH = 20
_MAX_FILES = 20


def info(
    path: Annotated[str, typer.Argument(help="A file, a folder, or a glob of shards.")],
    options: OpenerOptions = None,
    format: FormatName = None,
    layout: LayoutName = None,
    as_records: AsRecords = False,
    as_json: AsJson = False,
) -> None:
    """Say what a file is, and show where each field lies."""
    target = target_of(path, options, format, layout, as_records)
    with progress("Reading"), target.open() as opened:
        own = type(opened).summary(opened)  # A layout's field may have the method's name.
        facts = {"path": path, "format": target.title, "mapped": opened.mapped, **own}
        extents = byte_map(opened)
    if as_json:
        print_json({**facts, "byte_map": [extent._asdict() for extent in extents]})
        return
    print_facts(facts)
    files = [(file, list(rows)) for file, rows in itertools.groupby(extents, lambda row: row.file)]
    for file, rows in files[:_MAX_FILES]:
        size = max(row.offset + row.size for row in rows)
        print_table(f"{file} ({size_text(size)})", [_shown(row, size) for row in rows])
    if len(files) > _MAX_FILES:
        print(f"\n... and {len(files) - _MAX_FILES:,} more files, which --json lists")


def _shown(extent: Extent, file_size: int) -> dict[str, Any]:
    share = extent.size / max(file_size, 1)
    block = "█" if sys.stdout.encoding.lower() == "utf-8" else "#"
    return {
        "field": extent.field,
        "offset": extent.offset,
        "size": extent.size,
        "type": extent.dtype,
        "shape": extent.shape,
        "held as": "view" if extent.view else "copy",
        "share": f"{share:6.1%} {block * round(share * _BAR_WIDTH)}",
    }
