"""Sparse tensors: text that is parsed once, and mapped ever after. See docs/tensors.md."""

from laymap.formats.tensor.saving import save
from laymap.formats.tensor.tensor import Tensor, open

__all__ = ["Tensor", "open", "save"]
