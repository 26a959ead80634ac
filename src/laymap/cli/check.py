"""`laymap check`"""

from typing import Annotated

import typer

import laymap
from laymap.cli.display import print_json, progress
from laymap.cli.options import AsJson, OpenerOptions, keywords
from laymap.errors import printable
from laymap.formats.detection import detect, function_named


def check(
    path: Annotated[str, typer.Argument(help="A file, a folder, or a glob of .rec files.")],
    options: OpenerOptions = None,
    as_json: AsJson = False,
) -> None:
    """Verify a file in depth. Lists every problem, and exits with 1 if there is any."""
    found, target = detect(path) if options else (None, path)
    chosen = keywords(options, function_named(found.opener)) if found else {}
    with progress("Checking"):
        problems = laymap.check(target, **chosen)
    if as_json:
        print_json({"path": path, "problems": problems})
    else:
        print("\n".join(problems) or f"{printable(path)}: no problems found")
    raise typer.Exit(1 if problems else 0)
