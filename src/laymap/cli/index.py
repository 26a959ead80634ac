"""`laymap index`"""

from pathlib import Path
from typing import Annotated

import typer

from laymap.cli.display import print_facts, print_json, progress
from laymap.cli.options import AsJson, Force, refuse_overwrite
from laymap.formats import recordio
from laymap.formats.recordio.paths import index_path


def index(
    path: Annotated[Path, typer.Argument(help="A .rec file.")],
    target: Annotated[Path | None, typer.Argument(help="By default, the .idx beside it.")] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Write the .idx of a .rec file.

    It keeps the keys of the old index, or else those of the image headers.
    """
    target = target or Path(index_path(path))
    refuse_overwrite(force, target)
    with progress("Scanning") as advance:
        done = recordio.write_index(path, target, progress=advance)
    facts = {name: value for name, value in done._asdict().items() if value is not None}
    (print_json if as_json else print_facts)(facts)
