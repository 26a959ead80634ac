import json

import numpy as np
import pytest

from laymap.formats import archive, safetensors
from laymap.records.extraction import extract
from tests.formats.archive.files import write_tar, write_zip


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_members_keep_their_names(tmp_path, command):
    files = {"a/größe 1.tar.gz": b"1", "a/.hidden": b"2", "README": b""}
    path = write_zip(tmp_path / "a.zip", files.items())
    code, output, _ = command("extract", path, tmp_path / "out", "--json")
    assert code == 0 and json.loads(output)["files"] == 3 and contents(tmp_path / "out") == files


def test_no_key_leaves_the_folder_or_replaces_another_file(tmp_path, command):
    names = ["../up", "a/../../up", f"{tmp_path}/absolute", "..", ".", "..\\up", "C:up", "a", "A"]
    names += ["a", "a/b", "link/x", "n" * 999, "n" * 998, "x." + "é" * 300, "d/" * 3000 + "x"]
    names += ["\x1b[2J", "\udcff", "nul.txt", "a~8"]
    path = write_tar(tmp_path / "a.tar", [(name, b"%d" % n) for n, name in enumerate(names)])
    (out := tmp_path / "deep" / "out").mkdir(parents=True)
    (out / "link").symlink_to(tmp_path)
    assert command("extract", path, out, "--force")[0] == 0
    written = contents(out)
    assert sorted(map(int, written.values())) == list(range(len(names)))
    assert len(contents(tmp_path)) == len(names) + 1
    assert all(name.isprintable() for name in written) and "%6Eul.txt" in written


def test_samples_and_classes(tmp_path, command):
    files = {"train/cat/0.jpg": b"1", "train/cat/0.seg.txt": b"2", "train/dog/1.jpg": b"3"}
    path = write_tar(tmp_path / "a.tar", files.items())
    assert command("extract", path, tmp_path / "samples", "--format", "webdataset")[0] == 0
    assert contents(tmp_path / "samples") == files
    assert extract(archive.open_images(path), tmp_path / "images") == 2
    assert contents(tmp_path / "images") == {"cat/0.jpg": b"1", "dog/1.jpg": b"3"}


def test_arrays_and_json_values(tmp_path):
    records = archive.open(write_zip(tmp_path / "a.zip", [("k", b"")]))
    matrix = np.eye(2, dtype=np.float32)
    for item in (matrix, {"a": [1, None]}, {"../x": matrix, "list": [b"\x89PNG"], "n": 3}):
        extract(records.map(lambda _, item=item: item), out := tmp_path / "out")
    found = contents(out)
    for name in ("k.npy", "k...%2Fx.npy"):
        assert np.array_equal(np.load(out / name), matrix) and found.pop(name)
    assert found == {"k.json": b'{"a": [1, null]}\n', "k.list.0": b"\x89PNG", "k.n.json": b"3\n"}
    pytest.raises(TypeError, extract, records.map(lambda _: object()), out)


def test_a_model_is_no_record_set(tmp_path, command):
    safetensors.save(path := tmp_path / "a.safetensors", {"a": np.zeros(2)})
    assert command("extract", path, tmp_path / "out")[0] == 2 and not (tmp_path / "out").exists()
