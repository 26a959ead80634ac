"""`laymap convert`"""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from laymap.cli.display import print_facts, print_json, progress
from laymap.cli.options import AsJson, Force, OpenerOptions, keywords, refuse_overwrite
from laymap.formats.detection import detect, function_named

_WRITERS_OF_SUFFIX = {
    ".safetensors": ("safetensors", "tensor", "nntrainer"),
    ".ini": ("nntrainer",),
    **dict.fromkeys((".tns", ".mtx", ".ttx"), ("tensor",)),
    **dict.fromkeys((".rec", ".npy", ".npz", ".pt", ".h5", ".json"), ()),
}
"""A name that promises one format never gets another."""


def convert(
    source: Annotated[str, typer.Argument(help="A file or a model folder.")],
    target: Path,
    to: Annotated[
        str | None, typer.Option(help="The form to write, if the target's name does not tell.")
    ] = None,
    byte_order: Annotated[str | None, typer.Option(help="Sphinx: little or big.")] = None,
    storage: Annotated[str | None, typer.Option(help="Tensors: the storage to write.")] = None,
    orientation: Annotated[str | None, typer.Option(help="Tensors: its orientation.")] = None,
    sum_duplicates: Annotated[
        bool, typer.Option("--sum-duplicates", help="Tensors: add up entries of one place.")
    ] = False,
    options: OpenerOptions = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Write a file in another form or byte order."""
    refuse_overwrite(force, target)
    found, path = detect(source)
    writers = _WRITERS_OF_SUFFIX.get(target.suffix.lower())
    if writers is not None and not to and not found.opener.startswith(writers):
        raise typer.BadParameter(f"a {found.name} cannot be written as {target.suffix}")
    opener = function_named(found.opener)
    with progress("Converting"), opener(path, **keywords(options, opener)) as opened:
        if hasattr(opened, "named_arrays") and (to or target.suffix[1:]).lower() != "ini":
            write = functools.partial(_to_safetensors, opened.named_arrays())
        elif hasattr(opened, "convert"):
            write = opened.convert
        else:
            raise typer.BadParameter(f"this {found.name} has no arrays or no other form to write")
        chosen = keywords(
            None,
            write,
            to=to,
            byte_order=byte_order,
            storage=storage,
            orientation=orientation,
            sum_duplicates=sum_duplicates or None,
        )
        write(target, **chosen)
    (print_json if as_json else print_facts)({"read": source, "written": str(target)})


def _to_safetensors(arrays: Mapping[str, Any], target: Path, to: str = "safetensors") -> None:
    if to != "safetensors":
        raise ValueError("these arrays convert to safetensors only")
    function_named("safetensors:save")(target, arrays)
