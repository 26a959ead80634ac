"""`laymap check`"""

from functools import partial

import typer

from laymap.cli.display import print_json, progress
from laymap.cli.options import (
    AsJson,
    AsRecords,
    FormatName,
    LayoutName,
    OpenerOptions,
    PathsArgument,
    inputs_of,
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
    problems = []
    with progress("Checking"):
        for path in inputs_of(paths, format, layout):
            problems += problems_of(partial(target_of, path, options, format, layout, as_records))
    if as_json:
        print_json({"path": paths[0] if len(paths) == 1 else paths, "problems": problems})
    else:
        print("\n".join(problems) or f"{printable(' '.join(paths))}: no problems found")
    raise typer.Exit(1 if problems else 0)
