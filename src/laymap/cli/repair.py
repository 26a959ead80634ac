"""`laymap repair`"""

from pathlib import Path
from typing import Annotated

import typer

from laymap.cli.display import print_facts, print_json, progress
from laymap.cli.options import AsJson, Force, refuse_overwrite
from laymap.formats import recordio
from laymap.formats.recordio.paths import index_path


def repair(
    path: Annotated[Path, typer.Argument(help="A damaged .rec file, which is left as it is.")],
    target: Annotated[Path, typer.Argument(help="The new .rec file; its .idx goes beside it.")],
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Save the intact records of a damaged .rec file.

    They go into a new file, and the command says what was lost.
    """
    refuse_overwrite(force, target, index_path(target))
    with progress("Repairing") as advance:
        done = recordio.repair(path, target, progress=advance)
    facts = {
        "written": str(target),
        "records": done.records,
        "keys": done.keys,
        "lost_bytes": sum(damage.stop - damage.start for damage in done.lost),
        "lost": [
            {"offset": start, "size": stop - start, "cause": str(error)}
            for start, stop, error in done.lost
        ],
        "lost_keys": [{"key": key} for key in done.lost_keys],
    }
    (print_json if as_json else print_facts)(facts)
