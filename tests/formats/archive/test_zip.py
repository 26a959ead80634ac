import io
import os
import struct
import threading
import zipfile
import zlib

import pytest

import laymap
from laymap.formats import archive
from laymap.records import catalog
from laymap.storage import cache
from tests.formats.archive.files import items, write_tar, write_zip
from tests.support import let_settle

METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
FILES = [("a", b"first " * 50), ("empty", b""), ("b", b"second " * 50)]


def patch_entry(path, at, field):
    """Replace some bytes of the directory's first entry."""
    data = bytearray(path.read_bytes())
    at += data.index(b"PK\1\2")
    data[at : at + len(field)] = field
    path.write_bytes(data)
    return path


class Sparse(io.FileIO):
    """Leaves holes where large runs of zeros are written."""

    def write(self, data):
        if len(data) < 1 << 20:
            return super().write(data)
        self.seek(len(data), os.SEEK_CUR)
        return len(data)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("writable", [True, False])
def test_each_method(tmp_path, method, writable):
    records = archive.open(write_zip(tmp_path / "a.zip", FILES, method), writable=writable)
    assert items(records) == FILES and records[0].flags.writeable == writable


def test_more_than_65535_members(tmp_path):
    files = [(f"{n}", b"%d" % n) for n in range(66_000)]
    path = write_zip(tmp_path / "a.zip", files)
    assert items(archive.open(path)[::-99]) == files[::-99]
    data = path.read_bytes()
    for count in (0xFFFF, 66_000 & 0xFFFF):  # As writers without zip64 leave it.
        path.write_bytes(data[:-98] + data[-22:-14] + struct.pack("<2H", count, count) + data[-10:])
        assert len(archive.open(path)) == len(files)


@pytest.mark.parametrize("mmap", [True, False])
def test_sizes_and_offsets_past_4_gib(tmp_path, mmap, monkeypatch):
    monkeypatch.setattr(zipfile, "crc32", lambda data, crc=0: zlib.crc32(data[:100], crc))
    zeros = bytes(1 << 26)
    with Sparse(path := tmp_path / "a.zip", "w") as file, zipfile.ZipFile(file, "w") as out:
        with out.open("large", "w", force_zip64=True) as large:
            for _ in range(65):
                large.write(zeros)
        out.writestr("last", b"the end")
    records = archive.open(path, mmap=mmap)
    with zipfile.ZipFile(path) as theirs:
        assert records.offsets.tolist() == [own.header_offset for own in theirs.infolist()]
    assert records.sizes.tolist() == [65 << 26, 7] and bytes(records[1]) == b"the end"


def test_offsets_that_wrap_at_4_gib(tmp_path):
    with open(path := tmp_path / "a.zip", "wb") as file, zipfile.ZipFile(file, "w") as out:
        for name, offset in zip("abc", (0, 3 << 30, 5 << 30), strict=True):
            out.start_dir = offset
            out.writestr(name, name)
            out.getinfo(name).header_offset %= 1 << 32
        start = out.start_dir
        out.getinfo("b").header_offset = 0  # Keeps zipfile from adding a zip64 field.
    with open(path, "r+b") as file:
        file.seek(start + 47 + 42)
        file.write(struct.pack("<I", 3 << 30))
        file.seek(start + 3 * 47)
        file.write(struct.pack("<4s4H2IH", b"PK\5\6", 0, 0, 3, 3, 3 * 47, start % (1 << 32), 0))
        file.truncate()
    assert items(archive.open(path)) == [("a", b"a"), ("b", b"b"), ("c", b"c")]


def test_a_crc_is_verified_unless_that_is_turned_off(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MIN_WORK_BYTES", 0)
    path = write_zip(tmp_path / "a.zip", FILES)
    path.write_bytes(path.read_bytes().replace(b"second", b"Second", 1))
    let_settle()
    records = archive.open(path)
    for position in (2, [0, 2] * 20):
        with pytest.raises(laymap.FormatError, match=r"a\.zip: record 2 at byte 366.*CRC"):
            records[position]
    assert len(laymap.check(path)) == 1
    monkeypatch.delattr(catalog, "index_shard")  # Both settings share one index.
    assert bytes(archive.open(path, verify=False)[2]).startswith(b"Second")


@pytest.mark.parametrize("method", METHODS[1:])
def test_a_member_expands_neither_past_the_limit_nor_past_its_stated_size(tmp_path, method):
    path = write_zip(tmp_path / "a.zip", FILES, method)
    with pytest.raises(laymap.LimitError, match="past the limit"):
        archive.open(patch_entry(path, 24, struct.pack("<I", 1 << 30)))[0]
    with pytest.raises(laymap.FormatError, match="record 0"):
        archive.open(patch_entry(path, 24, struct.pack("<I", 10)))[0]


@pytest.mark.parametrize(
    ("at", "field", "message"),
    [(10, b"\x09", "Deflate64"), (20, b"\xff\1", "overlaps"), (45, b"\1", "outside")],
)
def test_members_that_cannot_be_read(tmp_path, at, field, message):
    with pytest.raises(laymap.FormatError, match=f"member 'a' at byte .*{message}"):
        archive.open(patch_entry(write_zip(tmp_path / "a.zip", FILES), at, field))


def test_another_archives_end_record_is_not_taken_for_the_files_own(tmp_path):
    inner = write_zip(tmp_path / "inner.zip", FILES).read_bytes()
    outer = write_zip(path := tmp_path / "a.zip", [("inner.zip", inner)]).read_bytes()
    end = outer.index(inner) + len(inner)
    for data in (outer[:end], outer[: end + 9], inner + outer):
        path.write_bytes(data)
        with pytest.raises(laymap.FormatError, match="cut short"):
            archive.open(path)
    for data in (outer + bytes(999), outer[:-2] + b"\x19\0" + inner[-22:] + b"..."):
        path.write_bytes(data)
        assert items(archive.open(path)) == [("inner.zip", inner)]


def test_names_from_windows(tmp_path):
    folder, dos, unicode = map(zipfile.ZipInfo, ("cat\\", "cat\\X.jpg", "?.jpg"))
    folder.create_system = dos.create_system = 0
    body = struct.pack("<BI", 1, zlib.crc32(b"?.jpg")) + "猫.jpg".encode()
    unicode.extra = struct.pack("<2H2x2H", 9, 2, 0x7075, len(body)) + body
    path = write_zip(tmp_path / "a.zip", [(folder, b""), (dos, b"1"), (unicode, b"2")])
    path.write_bytes(path.read_bytes().replace(b"X.jpg", b"\x82.jpg"))
    assert archive.open(path).keys.tolist() == ["cat/é.jpg", "猫.jpg"]
    assert archive.open(path, encoding="cp866").keys[0] == "cat/\u0412.jpg"
    with pytest.raises(laymap.FormatError, match="a name in ascii"):
        archive.open(path, encoding="ascii")


def test_tar_and_zip_in_one_set(tmp_path):
    write_tar(tmp_path / "0.tar", FILES)
    write_zip(tmp_path / "1.zip", FILES, zipfile.ZIP_DEFLATED)
    assert items(archive.open(tmp_path)) == items(laymap.open(f"{tmp_path}/*")) == FILES * 2


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe(tmp_path):
    data = write_zip(tmp_path / "a.zip", FILES).read_bytes()
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[data], daemon=True).start()
    assert items(archive.open(pipe)) == FILES
