"""PyTorch checkpoints as mappings of name to view, without torch. See docs/pytorch.md."""

from laymap.formats.pytorch.container import open

__all__ = ["open"]
