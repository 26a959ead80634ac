"""`laymap check`"""

import typer

from laymap.cli.display import print_json, progress
from laymap.cli.options import (
    AsJson,
    AsRecords,
    FormatName,
    LayoutName,
    OpenerOptions,
    PathsArgument,
    target_of,
)
from laymap.errors import printable
from laymap.formats.opening import problems_of


def check(
    paths: PathsArgument,
    options: OpenerOptions = None,
    format: FormatName = None,
    layout: LayoutName = None,
    as_records: AsRecords = False,
    as_json: AsJson = False,
) -> None:
    """Verify a file in depth. Lists every problem, and exits with 1 if there is any."""
    path = paths[0] if len(paths) == 1 else paths
    with progress("Checking"):
        problems = problems_of(lambda: target_of(path, options, format, layout, as_records))
    if as_json:
        print_json({"path": path, "problems": problems})
    else:
        print("\n".join(problems) or f"{printable(' '.join(paths))}: no problems found")
    raise typer.Exit(1 if problems else 0)
