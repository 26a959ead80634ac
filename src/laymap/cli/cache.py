"""`laymap cache`"""

from typing import Annotated

import typer

from laymap.cli.display import print_facts, print_json
from laymap.cli.options import AsJson
from laymap.storage.cache import entries, folder, trim


def cache(
    action: Annotated[str, typer.Argument(metavar="[show|clear]")] = "show",
    as_json: AsJson = False,
) -> None:
    """Show or clear the cache of record indexes and parsed tensors."""
    if action not in ("show", "clear"):
        raise typer.BadParameter("the action is show or clear")
    listed = trim() if action == "clear" else entries()
    facts = {
        "folder": folder() or "off",
        "bytes_removed" if action == "clear" else "bytes": sum(entry.size for entry in listed),
        "entries": [{"file": entry.path, "size": entry.size} for entry in listed],
    }
    (print_json if as_json else print_facts)(facts)
