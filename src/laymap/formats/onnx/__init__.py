"""The weights of ONNX models, in place and without the `onnx` package. See docs/onnx.md."""

from laymap.arrays import ArrayMap, open_arrays
from laymap.formats.onnx.model import Onnx
from laymap.storage import StrPath

__all__ = ["open"]


def open(path: StrPath, *, mmap: bool = True, writable: bool = False) -> ArrayMap:
    """Open a model's initializers and constants as a read-only mapping of name to view.

    Args:
        path: An `.onnx` file, or a folder with only one. External data lies beside it.
        mmap: False reads the files into memory instead of mapping them.
        writable: True gives private copy-on-write pages; the files never change.

    Returns:
        The tensors of the graph and its subgraphs. Its `metadata` has `ir_version`,
        `producer_name`, `opset_import` and `metadata_props`.

    Raises:
        FormatError: The model is damaged, or its external data is missing or outside its folder.
        LimitError: Its subgraphs nest too deeply.

    Example:
        >>> from pathlib import Path
        >>> from laymap.formats import onnx
        >>> content = "08083a132a11080210014201774a080000803f0000004042021011"
        >>> _ = Path("model.onnx").write_bytes(bytes.fromhex(content))
        >>> onnx.open("model.onnx")["w"].tolist()
        [1.0, 2.0]
    """
    return open_arrays(path, Onnx(), mmap=mmap, writable=writable)
