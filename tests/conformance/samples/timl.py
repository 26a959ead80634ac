"""Two layers after a start offset, with a gap between them."""

import struct
from pathlib import Path

from laymap.formats import timl
from tests.conformance.sample import Sample

LAYERS = [timl.Layer(1, 2, 1, 2), timl.Layer(2, 1, 1, 1, delta=False, gap=3)]


def build(folder, order):
    path = folder / ("big.bin" if order == ">" else "little.bin")
    path.write_bytes(struct.pack(f"{order}2x12f3x4f", *range(1, 17)))
    return path


def open_sample(path, **options):
    return timl.open_states(path, LAYERS, offset=2, byte_order=Path(path).stem, **options)


def values(states):
    return {name: [getattr(state, name) for state in states] for name in timl.BUFFERS}


def views(states):
    return [view for column in values(states).values() for view in column if view is not None]


SAMPLES = [
    Sample("TIML states", build, values, views, open_sample, has_structure=False, detected=False)
]
