"""`laymap extract`"""

from pathlib import Path
from typing import Annotated

import typer

from laymap.cli.display import print_facts, print_json, progress
from laymap.cli.options import (
    AsJson,
    AsRecords,
    Force,
    FormatName,
    LayoutName,
    OpenerOptions,
    refuse_overwrite,
    target_of,
)
from laymap.formats import recordio
from laymap.records import RecordSet, extraction


def extract(
    path: Annotated[str, typer.Argument(help="A record set: a file, a folder or a glob.")],
    folder: Path,
    format: FormatName = None,
    options: OpenerOptions = None,
    layout: LayoutName = None,
    as_records: AsRecords = False,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Write each record to a file named after its key.

    Bytes are written as they are, and arrays as .npy.
    """
    refuse_overwrite(force, folder)
    target = target_of(path, options, format, layout, as_records)
    with progress("Extracting") as advance, target.open() as records:
        if not isinstance(records, RecordSet):
            raise typer.BadParameter(f"extract takes a record set, and this is {target.title}")
        facts = {"written": str(folder), "records": len(records)}
        if isinstance(records, recordio.Records):
            facts["images"] = recordio.extract(records, folder, progress=advance)
        else:
            facts["files"] = extraction.extract(records, folder, progress=advance)
    (print_json if as_json else print_facts)(facts)
