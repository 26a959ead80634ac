"""`laymap diff`"""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

from laymap.arrays import ArrayMap
from laymap.arrays.comparison import compared_names, differences
from laymap.cli.display import print_json, print_table, progress
from laymap.cli.options import AsJson, target_of


def diff(
    first: Annotated[str, typer.Argument(help="A model: a file or a folder.")],
    second: Annotated[str, typer.Argument(help="Another, of any format.")],
    as_json: AsJson = False,
) -> None:
    """List the arrays that differ between two models. Exits with 1 if any does."""
    with progress("Comparing"):
        one, other = _arrays_of(first), _arrays_of(second)
        found = [difference._asdict() for difference in differences(one, other)]
    count = len(compared_names(one, other))
    if as_json:
        print_json({"arrays": count, "differences": found})
    elif found:
        print_table(f"{len(found):,} of {count:,} arrays differ", found, blank_line=False)
    else:
        print(f"all {count:,} arrays are the same")
    raise typer.Exit(1 if found else 0)


def _arrays_of(path: str) -> Mapping[str, Any]:
    target = target_of(path, None)
    opened = target.open()
    if isinstance(opened, ArrayMap):
        return opened
    if not hasattr(opened, "named_arrays"):
        raise typer.BadParameter(f"{path} is {target.title}, which has no named arrays to compare")
    return dict(opened.named_arrays())
