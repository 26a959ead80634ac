"""safetensors files, single or sharded, as mappings of name to view. See docs/safetensors.md."""

from laymap.formats.safetensors.mapping import Safetensors, open
from laymap.formats.safetensors.writing import reserve, save

__all__ = ["Safetensors", "open", "reserve", "save"]
