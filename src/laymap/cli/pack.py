"""`laymap pack`"""

from pathlib import Path
from typing import Annotated

import typer

from laymap.cli.display import print_facts, print_json, progress
from laymap.cli.options import AsJson, Force, refuse_overwrite
from laymap.formats import recordio
from laymap.formats.recordio.paths import index_path


def pack(
    source: Annotated[Path, typer.Argument(help="A folder with a subfolder per class, or a .lst.")],
    target: Annotated[Path, typer.Argument(help="The .rec file; its .idx goes beside it.")],
    root: Annotated[
        Path | None, typer.Option(help="Where a list's paths start; by default, beside it.")
    ] = None,
    shuffle: Annotated[
        bool, typer.Option("--shuffle", help="Store the images in random order.")
    ] = False,
    seed: Annotated[int, typer.Option(help="Decides the order of --shuffle.")] = 0,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Pack image files, with their bytes unchanged, into a record set."""
    refuse_overwrite(force, target, index_path(target))
    with progress("Packing", "images") as advance:
        done = recordio.pack(
            source, target, root=root, shuffle=shuffle, seed=seed, progress=advance
        )
    facts = {
        "written": str(target),
        "records": done.records,
        "classes": [{"label": label, "folder": name} for label, name in enumerate(done.classes)],
        "skipped": [{"file": file} for file in done.skipped],
    }
    (print_json if as_json else print_facts)(facts)
