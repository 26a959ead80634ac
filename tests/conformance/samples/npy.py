import io
import zipfile

import numpy as np

from tests.conformance.sample import Sample


def npy_bytes(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


def build_npy(folder, order):
    np.save(folder / "a.npy", np.arange(1, 7, dtype=f"{order}f4").reshape(2, 3).T)
    return folder / "a.npy"


def build_npz(folder, order):
    with zipfile.ZipFile(folder / "a.npz", "w") as archive:
        archive.writestr("a.npy", npy_bytes(np.arange(1, 5, dtype=f"{order}i2").reshape(2, 2)))
        packed = npy_bytes(np.arange(1, 4, dtype=f"{order}f4"))
        archive.writestr("packed.npy", packed, zipfile.ZIP_DEFLATED)
    return folder / "a.npz"


SAMPLES = [
    Sample("npy", build_npy, values=dict, views=lambda arrays: [arrays.array]),
    Sample("npz", build_npz, values=dict, views=lambda arrays: [arrays["a"]]),
]
