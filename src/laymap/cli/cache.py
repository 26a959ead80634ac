"""`laymap cache`"""

import collections
from typing import Annotated

import typer

from laymap.cli.display import print_facts, print_json, size_text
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
    facts = {"folder": folder() or "off"}
    total = "bytes_removed" if action == "clear" else "bytes"
    if as_json:
        files = [{"file": entry.path, "size": entry.size} for entry in listed]
        print_json(facts | {total: sum(entry.size for entry in listed), "entries": files})
        return
    sizes = collections.defaultdict(list)
    for entry in listed:
        sizes[entry.kind].append(entry.size)
    kinds = [
        {"kind": kind, "entries": len(own), "size": size_text(sum(own))}
        for kind, own in sorted(sizes.items(), key=lambda item: -sum(item[1]))
    ]
    size = size_text(sum(entry.size for entry in listed))
    print_facts(facts | {"removed" if action == "clear" else "size": size, "entries": kinds})
