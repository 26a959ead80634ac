"""Every sample of the conformance suite."""

import importlib
import tempfile
from pathlib import Path

import numpy as np

SAMPLES = {
    sample.name: sample
    for file in sorted((Path(__file__).parent / "samples").glob("*.py"))
    for sample in importlib.import_module(f"tests.conformance.samples.{file.stem}").SAMPLES
}


def names_of(kind):
    """The samples that open as instances of a class."""
    names = []
    for name, sample in SAMPLES.items():
        with tempfile.TemporaryDirectory() as folder:
            if isinstance(sample.open(sample.build(Path(folder), "<")), kind):
                names.append(name)
    return names


def plain(value):
    """Comparable, and independent of the file."""
    if hasattr(value, "__layout__"):
        value = {name: getattr(value, name) for name in value.__layout__.fields}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if not hasattr(value, "__array__"):
        return value
    array = np.asarray(value)
    return array.tolist() if array.size else []  # An empty one may have any number of rows.
