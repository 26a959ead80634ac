"""`laymap extract`"""

from pathlib import Path
from typing import Annotated

import typer

from laymap.cli.display import print_facts, print_json, progress
from laymap.cli.options import AsJson, Force, OpenerOptions, keywords, refuse_overwrite
from laymap.formats import recordio


def extract(
    path: Annotated[str, typer.Argument(help="A .rec file, a folder of them, or a glob.")],
    folder: Path,
    options: OpenerOptions = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Write each record to a file of its own: images as they were packed, others as .bin."""
    refuse_overwrite(force, folder)
    chosen = keywords(options, recordio.open)
    with progress("Extracting") as advance, recordio.open(path, **chosen) as records:
        images = recordio.extract(records, folder, progress=advance)
        facts = {"written": str(folder), "records": len(records), "images": images}
    (print_json if as_json else print_facts)(facts)
