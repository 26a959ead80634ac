"""safetensors files, single or sharded, as mappings of name to view. See docs/safetensors.md."""

from laymap.formats.safetensors.header import Entry
from laymap.formats.safetensors.mapping import Safetensors, open
from laymap.formats.safetensors.stored import SafetensorsFile
from laymap.formats.safetensors.writing import reserve, save

__all__ = ["Entry", "Safetensors", "SafetensorsFile", "open", "reserve", "save"]
