import gzip
import struct
from unittest import mock

from laymap.formats import tensor
from laymap.storage import cache
from tests.conformance.sample import Sample
from tests.conformance.samples.safetensors import entry, file_bytes

TEXTS = {
    "coordinate": b"%%MatrixMarket tensor coordinate real general\n2 2 3 2\n0 1 2 5\n1 0 0 7\n",
    "array": b"%%MatrixMarket matrix array integer symmetric\n2 2\n1 2\n3\n",
    "compressed": (
        b"%%MatrixMarket tensor compressed real general\n2 2 3 3 row 3\n0\n1\n3\n"
        b"0 1 7\n2 0 5\n1 1 6\n"
    ),
    "zzekmr": b"%%MatrixMarket tensor zzekmr real general\n2 2 3 3 row 3\n0\n1\n3\n1 7\n6 5\n4 6\n",
    "display": b"X is a sparse tensor of size 2 x 3 with 2 nonzeros\n1.0e+03 *\n(1,3) 5\n(2,1) 7\n",
    "export": b"sptensor\n2\n2 3\n2\n1 3 5\n2 1 7\n",
    "extended FROSTT": b"# extended FROSTT format\n2 2\n4 4\n1 3 5\n2 1 7\n",
    "marked vector": (
        b"%%MatrixMarket matrix coordinate real general\n% laymap: axes=1\n3 1 2\n1 1 5\n2 1 7\n"
    ),
    "gzipped FROSTT": gzip.compress(b"1 2 3 5\n2 1 1 7\n", mtime=0),
}


def binary_bytes(version="1", coords=(0, 1, 2, 0)):
    """Version 1 of the binary form. Such files exist, so this must never change."""
    header = {
        "__metadata__": {"laymap.tensor": version},
        "coords": entry("I64", [2, 2], 0, 32),
        "values": entry("F64", [2], 32, 48),
        "shape": entry("I64", [2], 48, 64),
    }
    return file_bytes(header, struct.pack("<4q2d2q", *coords, 5.0, 7.0, 2, 3))


def open_as_if_large(path, **options):
    with mock.patch.object(cache, "MIN_WORK_BYTES", 0):
        return tensor.open(path, cache=False, **options)


def sample(name, content, filename="tensor", **settings):
    def build(folder, order):
        (folder / filename).write_bytes(content)
        return folder / filename

    def values(t):
        return {"shape": t.shape, "coords": t.coords, "values": t.values}

    return Sample(
        f"tensor {name}", build, values, lambda t: [t.coords, t.values], orders="<", **settings
    )


SAMPLES = [
    sample("binary", binary_bytes(), open=tensor.open),
    sample("size line", b"3 4 2\n1 3 5\n2 1 7\n", "tensor.mtx", open=open_as_if_large),
    *(sample(name, text, open=open_as_if_large) for name, text in TEXTS.items()),
]
