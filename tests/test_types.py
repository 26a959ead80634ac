"""A user's script passes `mypy --strict`, and its results have precise types."""

import subprocess
import sys

import pytest

from tests.support import peer

SCRIPT = """
from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import laymap
from laymap.formats import gguf, pytorch, recordio, safetensors, sphinx, webdataset
from laymap.layout import Layout, array, layout, u32
from laymap.records import ByteSet, RecordSet

Bytes = NDArray[np.uint8]


@layout
class Frames(Layout):
    count: int = u32()
    values: NDArray[np.float32] = array(np.float32, count)


with laymap.open("a.bin", layout=Frames) as frames:
    assert_type(frames, Frames)
    assert_type(frames.values, NDArray[np.float32])
assert_type(laymap.open_records("a.bin", layout=Frames)[0], Frames)

with sphinx.open_model("en-us") as model:
    assert_type(model.weights[[1, 2]], NDArray[Any])
    assert_type(model.mdef.phone_id("AH", "K", "T", "i"), int)
    assert_type(model.mdef.phone_id(["AH", "AA"], "K", "T", "i"), NDArray[np.signedinteger])

records = recordio.open("a.rec")
assert_type(records[0], Bytes)
assert_type(records.batch([0, 1]), list[Bytes])
assert_type(records.map(len), RecordSet[int])
assert_type(laymap.concat([records[:5], records.select([7])]), ByteSet)
for batch in webdataset.open("a.tar").batches(laymap.Sampler(10, batch_size=2)):
    assert_type(batch[0]["jpg"], Bytes)

assert_type(safetensors.open("a.safetensors")["w"], NDArray[Any])
assert_type(pytorch.open("a.pt")["w"], NDArray[Any])
assert_type(gguf.open("a.gguf").dequantized("w")[:2], NDArray[Any])
assert_type(laymap.check("a.rec"), list[str])
"""


@pytest.mark.peers
def test_a_users_script_has_precise_types(tmp_path):
    peer("mypy")
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "script.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
