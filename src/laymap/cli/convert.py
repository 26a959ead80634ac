"""`laymap convert`"""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from laymap.arrays import ArrayMap
from laymap.cli.display import print_facts, print_json, progress
from laymap.cli.options import (
    AsJson,
    Force,
    FormatName,
    OpenerOptions,
    keywords,
    refuse_overwrite,
    target_of,
)
from laymap.formats import safetensors
from laymap.storage.prefetch import prefetch_if_cold

_WRITERS_OF_SUFFIX = {
    ".ini": ("nntrainer",),
    **dict.fromkeys((".tns", ".mtx", ".ttx"), ("tensor",)),
    **dict.fromkeys((".pt", ".pth", ".ckpt", ".npy", ".npz", ".onnx", ".gguf", ".h5", ".json"), ()),
    **dict.fromkeys((".rec", ".tar", ".zip", ".tfrecord", ".jsonl", ".ark", ".pkl"), ()),
    ".txt": ("sphinx-mdef", "tensor"),
}
"""A name that promises one format never gets another."""
_OWN_SAFETENSORS = ("tensor", "nntrainer")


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
    format: FormatName = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Write a file in another form or byte order."""
    refuse_overwrite(force, target)
    found = target_of(source, options, format)
    suffix = target.suffix.lower()
    refusal = typer.BadParameter(f"a {found.title} cannot be written as {to or suffix or 'this'}")
    writers = _WRITERS_OF_SUFFIX.get(suffix)
    if writers is not None and not to and found.format.name not in writers:
        raise refusal
    with progress("Converting"), found.open() as opened:
        form = (to or suffix[1:]).lower()
        if isinstance(opened, ArrayMap) and form == "bin":  # It would pass for torch's file.
            raise refusal
        if isinstance(opened, ArrayMap) and form != "ini":
            write = functools.partial(_to_safetensors, opened)
        elif hasattr(opened, "named_arrays") and form == "safetensors":
            write = functools.partial(_to_safetensors, opened.named_arrays())
        elif hasattr(opened, "convert") and (
            form != "safetensors" or found.format.name in _OWN_SAFETENSORS
        ):
            write = opened.convert
        else:
            raise refusal
        chosen = keywords(
            None,
            write,
            to=to,
            byte_order=byte_order,
            storage=storage,
            orientation=orientation,
            sum_duplicates=sum_duplicates or None,
        )
        prefetch_if_cold(opened)
        write(target, **chosen)
    (print_json if as_json else print_facts)({"read": source, "written": str(target)})


def _to_safetensors(arrays: Mapping[str, Any], target: Path, to: str = "safetensors") -> None:
    if to != "safetensors":
        raise ValueError("these arrays convert to safetensors only")
    safetensors.save(target, arrays)
