import gzip
import io
import subprocess
import sys
import tarfile
import wave

import numpy as np
import pytest

import laymap
from laymap.formats import registry, safetensors
from laymap.formats.detection import detect
from tests.formats.recordio.files import numbered, stored, write
from tests.support import ROOT


def wav():
    with wave.open(file := io.BytesIO(), "wb") as out:
        out.setparams((1, 2, 8000, 0, "NONE", ""))
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("a.rec", wav(), "a WAV file"),
        ("a", b"PAR1....PAR1", "Parquet.*pyarrow"),
        ("a.safetensors", b"\x89HDF\r\n\x1a\n", "HDF5"),
        ("a", b"\xff\xd8\xff\xe0\0\x10JFIF", "JPEG"),
        ("a", b"\x89PNG\r\n\x1a\n", "PNG"),
        ("pyproject.toml", (ROOT / "pyproject.toml").read_bytes(), "configuration file"),
        ("a.csv", b"1 2 3\n", "table of text"),
        ("a.idx", b"0\t0\n", "index.*open the data file"),
        ("mllr_matrix", b"1\n1\n2\n1.0 0.0\n0.0 1.0\n", "MLLR"),
        ("a.rec.gz", gzip.compress(stored(b"x")), "RecordIO compressed as a whole.*gunzip"),
        ("notes.gz", gzip.compress(b"some words"), "compressed as a whole.*gunzip"),
        ("setup", b"[metadata]\nname = x\n", "not a format that laymap knows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_we_do_not_read_is_named(tmp_path, name, content, named):
    (tmp_path / name).write_bytes(content)
    pytest.raises(laymap.FormatError, laymap.open, tmp_path / name).match(named)


def test_magic_outranks_a_suffix_which_outranks_a_weak_sign(tmp_path):
    safetensors.save(tmp_path / "a.rec", {"w": np.ones(1)})
    (tmp_path / "b.rec").write_bytes(b"1 1 2.5\n")
    (tmp_path / "c").write_bytes(b"1 1 2.5\n")
    (tmp_path / "d.gz").write_bytes(gzip.compress(b"1 1 2.5\n"))
    found = [detect(tmp_path / name)[0].name for name in ("a.rec", "b.rec", "c", "d.gz")]
    assert found == ["safetensors", "recordio", "tensor", "tensor"]
    assert laymap.open(tmp_path / "b.rec", format="tensor").nnz == 1
    pytest.raises(ValueError, laymap.open, tmp_path / "c", format="x").match(
        "recordio, safetensors"
    )


@pytest.mark.parametrize("key", ["PAR1_001", "GGUF", "FDMB0_SX1", "BZh9", "GIF89a", "lmgg"])
def test_a_kaldi_key_is_not_taken_for_a_magic(key, tmp_path):
    binary = key.encode() + b" \0BFV \4\1\0\0\0" + np.float32(2.5).tobytes()
    (tmp_path / "binary.ark").write_bytes(binary)
    (tmp_path / "feats").write_bytes(binary)
    (tmp_path / "text.ark").write_text(f"{key}  [ 2.5 ]\n")
    (tmp_path / "list.scp").write_text(f"{key} {tmp_path / 'binary.ark'}:{len(key) + 1}\n")
    for name in ("binary.ark", "feats", "text.ark", "list.scp"):
        assert laymap.open(tmp_path / name).by_key(key).tolist() == [2.5]


def test_lists_globs_and_folders_go_by_their_files(tmp_path):
    for name in "ab":
        safetensors.save(tmp_path / f"{name}.safetensors", {name: np.ones(1)})
        write(tmp_path / f"{name}.data", numbered(2))
    assert (
        list(laymap.open(f"{tmp_path}/a.s*"))
        == list(laymap.open([tmp_path / "a.safetensors"]))
        == ["a"]
    )
    pytest.raises(laymap.FormatError, laymap.open, f"{tmp_path}/*.safetensors").match(
        "safetensors.*index"
    )
    assert (
        len(laymap.open(f"{tmp_path}/*.data")) == len(laymap.open(f"{tmp_path}/{{a,b}}.data")) == 4
    )
    (tmp_path / "empty").mkdir()
    pytest.raises(laymap.FormatError, laymap.open, tmp_path / "empty").match("holds nothing")


def test_a_registered_format_is_detected(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_registered", [])
    (tmp_path / "a").write_bytes(b"MINE")
    laymap.register(
        laymap.Format("mine", lambda path, **_: "opened", magic=lambda p: p.starts(b"MINE"))
    )
    assert laymap.open(tmp_path / "a") == "opened"


def test_an_entry_point_reaches_the_command_line(tmp_path):
    (tmp_path / "own-1.dist-info").mkdir()
    (tmp_path / "own-1.dist-info/METADATA").write_text("Name: own\nVersion: 1\n")
    (tmp_path / "own-1.dist-info/entry_points.txt").write_text(
        "[laymap.formats]\nown = own:FORMAT\n"
    )
    (tmp_path / "own.py").write_text(
        "import laymap\n"
        "FORMAT = laymap.Format('own', 'laymap.formats.recordio:open', suffixes=('.own',))"
    )
    (tmp_path / "a.own").touch()
    done = subprocess.run(
        [sys.executable, "-m", "laymap", "info", "a.own", "--json"],
        cwd=tmp_path,
        capture_output=True,
    )
    assert b'"format": "own"' in done.stdout


def tar_of(path, name):
    with tarfile.open(path, "w") as tar:
        tar.addfile(tarfile.TarInfo(name))
    return path


@pytest.mark.parametrize("name", ["GGUF_1.jpg", "BMDF.jpg", "lmgg.jpg", "PAR1.txt"])
def test_a_tar_is_one_whatever_its_first_name(tmp_path, name):
    assert laymap.open(tar_of(tmp_path / "a.tar", name)).keys.tolist() == [name]


def test_files_of_several_formats_are_no_set(tmp_path):
    for name in ("a.jsonl", "b.ndjson", "c.part"):
        (tmp_path / name).write_text('{"n": 1}\n')
    (tmp_path / "done.flag").touch()
    assert len(laymap.open(f"{tmp_path}/*")) == 3
    tar_of(tmp_path / "shard.tar", "one.txt")
    pytest.raises(laymap.FormatError, laymap.open, f"{tmp_path}/*").match("shard.tar: it is tar")
    pytest.raises(laymap.FormatError, laymap.open, f"{tmp_path}/*", "jsonl").match("binary")
    (tmp_path / "shard.tar").rename(tmp_path / "notes.md").write_text("# Notes\n")
    pytest.raises(laymap.FormatError, laymap.open, f"{tmp_path}/*").match("a document")
