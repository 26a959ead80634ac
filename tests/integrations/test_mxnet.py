import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import laymap
from laymap.integrations import mxnet
from tests.formats.recordio.files import MAGIC, payloads_of, stored, write
from tests.support import missing, peer

# One script for both libraries: only the import differs.
SCRIPT = """
import os, random, sys
import numpy as np
{}
os.chdir(sys.argv[1])
chance = random.Random(0)
pieces = [bytes.fromhex("0a23d7ce"), b"abcd", b"x", b"", bytes(4)]
payloads = [b"".join(chance.choices(pieces, k=chance.randrange(60))) for _ in range(8000)]
labels = [1.5, 7, [1, 2], np.ones((2, 2)), [], np.float32(3), np.array(4.0), -1804698880.0]
pixels = np.arange(192, dtype=np.uint8).reshape(8, 8, 3)
if sys.argv[2] == "write":
    plain, indexed = mx.MXRecordIO("plain.rec", "w"), mx.MXIndexedRecordIO("a.idx", "a.rec", "w")
    for n, payload in enumerate(payloads):
        plain.write(payload)
        indexed.write_idx(9000 - n, mx.pack(mx.IRHeader(5, labels[n % 8], n, 1), payload))
    indexed.write(b"unlisted")
    indexed.write_idx("1", mx.pack_img((0, 2, 0, 0), pixels, 3, ".png"))
    print(indexed.tell(), indexed.keys[:3], indexed.idx[1], indexed.idx[8000])
    plain.close(), indexed.close()
else:
    plain, indexed = mx.MXRecordIO("plain.rec", "r"), mx.MXIndexedRecordIO("a.idx", "a.rec", "r")
    assert list(iter(plain.read, None)) == payloads
    for n in range(0, 8000, 7):
        header, body = mx.unpack(indexed.read_idx(9000 - n))
        assert body == payloads[n]
        print(type(body), header.flag, type(header.label), [*map(float, np.ravel(header[1]))])
        print(*header[2:])
    assert mx.unpack(indexed.read())[0].id == n + 1
    assert (mx.unpack_img(indexed.read_idx(1))[1] == pixels).all()
    print(type(indexed.keys), indexed.keys[-3:], type(indexed.idx), indexed.idx[8000])
"""


@pytest.mark.peers
def test_real_mxnet_and_laymap_write_the_same_bytes_and_read_each_other(tmp_path):
    peer("cv2")
    real = os.environ.get("LAYMAP_MXNET_PYTHON") or missing("LAYMAP_MXNET_PYTHON")
    sides = {
        "ours": (sys.executable, "from laymap.integrations import mxnet as mx"),
        "real": (real, "from mxnet import recordio as mx"),
    }

    def run(side, folder, job):
        python, line = sides[side]
        (tmp_path / folder).mkdir(exist_ok=True)
        return subprocess.check_output([python, "-c", SCRIPT.format(line), tmp_path / folder, job])

    assert run("ours", "ours", "write").split()[1:] == run("real", "real", "write").split()[1:]
    for name in ("plain.rec", "a.idx"):
        assert (tmp_path / "ours" / name).read_bytes() == (tmp_path / "real" / name).read_bytes()
    # The last record is a PNG, which depends on OpenCV's version.
    ours, real = (payloads_of(laymap.open(tmp_path / side / "a.rec")[:-1]) for side in sides)
    assert ours == real
    assert run("ours", "real", "read") == run("real", "ours", "read")


HABITS = """
import multiprocessing, os, pickle, sys
{}
os.chdir(sys.argv[1])
def show(call):
    try:
        print(call())
    except Exception as error:
        print(type(error).__name__)
def opened(flag):
    return mx.MXIndexedRecordIO("a.idx", "a.rec", flag)
out = opened("w")
for key in range(4):
    out.write_idx(key, b"r%d" % key)
out.fidx.write("9\\t%d\\n" % out.tell()), out.write(b"by hand"), out.fidx.flush()
child = multiprocessing.get_context("fork").Process(target=show, args=[lambda: out.write(b"")])
child.start(), child.join()
print(out.pid == os.getpid(), out.is_open, out.close(), out.pid, out.is_open, out.fidx.closed)
reader = opened("r")
print(reader.read_idx(9), reader.read_idx(2.0), reader.fidx.read(), reader.pid == os.getpid())
show(lambda: reader.read_idx("2"))
reader.close()
print(pickle.loads(pickle.dumps(reader)).is_open, reader.keys, reader.idx)
class Early(mx.MXRecordIO):
    def __init__(self):
        self.is_open = False
        super().__init__("file://" + os.path.abspath("a.rec"), "r")
print(Early().read())
os.truncate("a.rec", 30)
print(opened("r").keys, opened("r").read_idx(1))
open("a.idx", "w").close()
print(opened("r").keys, opened("r").read())
with open("a.idx", "w") as index:
    out = mx.MXRecordIO("a.rec", "w")
    index.write("5\\t0\\n"), out.write(b"listed by the script"), out.close()
print(opened("r").read_idx(5))
"""


@pytest.mark.peers
def test_what_scripts_rely_on_is_as_in_real_mxnet(tmp_path):
    real = os.environ.get("LAYMAP_MXNET_PYTHON") or missing("LAYMAP_MXNET_PYTHON")
    ours, theirs = (
        subprocess.check_output([python, "-c", HABITS.format(line), tmp_path], text=True)
        for python, line in (
            (sys.executable, "from laymap.integrations import mxnet as mx"),
            (real, "from mxnet import recordio as mx"),
        )
    )
    assert ours == theirs


@pytest.mark.parametrize(
    "ending",
    ["", "raise RuntimeError", "os.kill(os.getpid(), 9)", "os.wait() if os.fork() else sys.exit()"],
)
def test_written_records_are_kept_however_the_script_ends(tmp_path, ending):
    script = f"""
import os, sys
from laymap.integrations.mxnet import MXIndexedRecordIO
abandoned = MXIndexedRecordIO("a.idx", "a.rec", "w")
abandoned.write_idx(1, b"first try")
out = MXIndexedRecordIO("a.idx", "a.rec", "w")
out.write_idx(5, b"kept")
abandoned.write_idx(2, b"too late")
{ending}
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert sorted(os.listdir(tmp_path)) == ["a.idx", "a.rec"]
    records = laymap.open(tmp_path / "a.rec")
    assert records.keys.tolist() == [5] and payloads_of(records) == [b"kept"]


def test_rewriting_keeps_old_views_and_removes_a_stale_index(tmp_path):
    view = laymap.open(write(tmp_path / "a.rec", [b"old" * 9000], ["key"]))[0]
    with mxnet.MXRecordIO(tmp_path / "a.rec", "w") as out:
        out.write(b"new")
        assert payloads_of(laymap.open(tmp_path / "a.rec")) == [b"new"]
    assert bytes(view) == b"old" * 9000 and os.listdir(tmp_path) == ["a.rec"]


@pytest.mark.parametrize("size", [8, 2040, 2044, 5000])
@pytest.mark.parametrize("tail", [b"", b"odd"])
def test_a_payload_is_split_at_the_magic_whatever_its_size(tmp_path, size, tail):
    payloads = [bytes(at) + MAGIC + bytes(size - at) + tail for at in (0, 1, 4, size)]
    with mxnet.MXRecordIO(tmp_path / "a.rec", "w") as out:
        for payload in payloads:
            out.write(payload)
    assert (tmp_path / "a.rec").read_bytes() == b"".join(map(stored, payloads))


def test_a_failed_write_leaves_no_half_record(tmp_path, monkeypatch):
    def write_half(file, data):
        file.write(data[:9])
        raise OSError("no space")

    with mxnet.MXIndexedRecordIO(tmp_path / "a.idx", tmp_path / "a.rec", "w") as out:
        with monkeypatch.context() as patch:
            patch.setattr(mxnet, "write_all", write_half)
            pytest.raises(OSError, out.write_idx, 1, b"refused")
        out.write_idx(2, b"accepted")
    assert payloads_of(laymap.open(tmp_path / "a.rec")) == [b"accepted"]
    assert laymap.check(tmp_path / "a.rec") == []


def test_only_the_missing_records_of_a_cut_file_fail(tmp_path):
    path = write(tmp_path / "a.rec", [b"zero", b"one", b"two"])
    os.truncate(path, 12)
    reader = mxnet.MXIndexedRecordIO(tmp_path / "a.idx", path, "r")
    assert reader.read_idx(0) == b"zero"
    for key in (1, 2):
        pytest.raises(laymap.TruncatedError, reader.read_idx, key)


@pytest.mark.parametrize(
    ("key_type", "keys"), [(int, [3, 1]), (str, ["007", "7"]), (float, [0.5, 2.0])]
)
def test_keys_cursor_reset_and_pickling(tmp_path, key_type, keys):
    files = (tmp_path / "a.idx", tmp_path / "a.rec")
    with mxnet.MXIndexedRecordIO(*files, "w", key_type) as out:
        for key, payload in zip(keys, (b"one", b""), strict=True):
            out.write_idx(key, payload)
        pytest.raises(laymap.LaymapError, pickle.dumps, out)
    reader = pickle.loads(pickle.dumps(mxnet.MXIndexedRecordIO(*files, "r", key_type)))
    assert [reader.read_idx(keys[0]), reader.read(), reader.read()] == [b"one", b"", None]
    assert reader.keys == keys and reader.idx == out.idx == dict(zip(keys, (0, 12), strict=True))
    pytest.raises(KeyError, reader.read_idx, key_type(99))
    reader.reset()
    assert reader.read() == b"one"
    reader.close()
    pytest.raises(laymap.ClosedError, reader.read)


def test_pack_gives_the_documented_bytes():
    packed = mxnet.pack(mxnet.IRHeader(0, [1, 2], 7, 0), b"hi")
    assert packed.hex() == "02000000000000000700000000000000" + "00" * 8 + "0000803f000000406869"
    header, body = mxnet.unpack(packed)
    assert (header.flag, header.label.dtype, header.id, body) == (2, np.float32, 7, b"hi")


class Named(mxnet.MXRecordIO):
    def __init__(self, folder):
        super().__init__(folder / "a.rec", "r")
        self.name = "kept"


def test_a_subclass_pickles_with_its_attributes(tmp_path):
    with mxnet.MXRecordIO(tmp_path / "a.rec", "w") as out:
        out.write(b"one")
    reader = pickle.loads(pickle.dumps(Named(tmp_path)))
    assert (reader.name, reader.read()) == ("kept", b"one")
