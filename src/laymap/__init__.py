"""Open model and dataset files in place, as `numpy.memmap` views of a declared layout."""

import importlib
from typing import TYPE_CHECKING

from laymap.errors import (
    ChangedError,
    ClosedError,
    FormatError,
    LaymapError,
    LimitError,
    TruncatedError,
)

if TYPE_CHECKING:
    from laymap.formats.opening import check, open
    from laymap.formats.registry import Format, register
    from laymap.layout import byte_map, native, save
    from laymap.records import concat, open_records
    from laymap.sampling import (
        BalancedSampler,
        BucketSampler,
        MixtureSampler,
        Sampler,
        WeightedSampler,
    )
    from laymap.storage.prefetch import prefetch
else:
    # Loading on first use keeps `import laymap` quicker than `import numpy`.
    _HOMES = {
        "BalancedSampler": "laymap.sampling",
        "BucketSampler": "laymap.sampling",
        "Format": "laymap.formats.registry",
        "MixtureSampler": "laymap.sampling",
        "Sampler": "laymap.sampling",
        "WeightedSampler": "laymap.sampling",
        "byte_map": "laymap.layout",
        "check": "laymap.formats.opening",
        "concat": "laymap.records",
        "native": "laymap.layout",
        "open": "laymap.formats.opening",
        "open_records": "laymap.records",
        "prefetch": "laymap.storage.prefetch",
        "register": "laymap.formats.registry",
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
    "ChangedError",
    "ClosedError",
    "Format",
    "FormatError",
    "LaymapError",
    "LimitError",
    "MixtureSampler",
    "Sampler",
    "TruncatedError",
    "WeightedSampler",
    "byte_map",
    "check",
    "concat",
    "native",
    "open",
    "open_records",
    "prefetch",
    "register",
    "save",
]
