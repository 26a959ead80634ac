"""Open model and dataset files in place, as `numpy.memmap` views of a declared layout."""

import importlib
from typing import TYPE_CHECKING

from laymap.errors import ClosedError, FormatError, LaymapError, LimitError, TruncatedError

if TYPE_CHECKING:
    from laymap.formats.detection import check, open
    from laymap.layout import byte_map, native, save
    from laymap.sampling import (
        BalancedSampler,
        BucketSampler,
        MixtureSampler,
        Sampler,
        WeightedSampler,
    )
else:
    # Loading on first use keeps `import laymap` quicker than `import numpy`.
    _HOMES = {
        "BalancedSampler": "laymap.sampling",
        "BucketSampler": "laymap.sampling",
        "MixtureSampler": "laymap.sampling",
        "Sampler": "laymap.sampling",
        "WeightedSampler": "laymap.sampling",
        "byte_map": "laymap.layout",
        "check": "laymap.formats.detection",
        "native": "laymap.layout",
        "open": "laymap.formats.detection",
        "save": "laymap.layout",
    }

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'laymap' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
        return globals()[name]

    def __dir__():
        return __all__


__all__ = [
    "BalancedSampler",
    "BucketSampler",
    "ClosedError",
    "FormatError",
    "LaymapError",
    "LimitError",
    "MixtureSampler",
    "Sampler",
    "TruncatedError",
    "WeightedSampler",
    "byte_map",
    "check",
    "native",
    "open",
    "save",
]
