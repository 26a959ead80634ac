"""PyTorch: a ready loader, collation of unequal records, and model arrays as tensors."""

from laymap.integrations.torch.collation import Packed, collate
from laymap.integrations.torch.conversion import tensors
from laymap.integrations.torch.loader import Loader

__all__ = ["Loader", "Packed", "collate", "tensors"]
