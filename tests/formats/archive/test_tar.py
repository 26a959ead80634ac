import io
import os
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

import laymap
from laymap.archives import tar, tar_headers
from laymap.formats import archive
from laymap.storage import Source, prefetch
from tests.formats.archive.files import items, link, member, tar_bytes, write_tar

NAMES = st.text("abé猫. /", min_size=1, max_size=180).filter(lambda name: name[-1] != "/")
SIZES = st.sampled_from([0, 1, 511, 512, 513, 9000])


def listed(data):
    found = tar.members(Source.from_bytes(data, "a.tar"))
    return list(zip(found.names, found.offsets.tolist(), found.sizes.tolist(), strict=True))


def by_tarfile(data):
    with tarfile.open(fileobj=io.BytesIO(data), ignore_zeros=True) as file:
        return [(own.name, own.offset_data, own.size) for own in file if own.isfile()]


def patched(data, at, field, signed=False):
    """With some bytes of one header replaced, and its checksum made right."""
    data, start = bytearray(data), at // 512 * 512
    data[at : at + len(field)] = field
    data[start + 148 : start + 156] = b"%06o\0 " % tarfile.calc_chksums(data[start:])[signed]
    return bytes(data)


@given(
    st.lists(st.tuples(NAMES, SIZES, st.sampled_from([0, 0.5])), max_size=30),
    st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
    st.sampled_from([1024, 4096, 1 << 23]),
)
def test_members_lie_where_tarfile_says_wherever_windows_and_runs_end(files, format, window):
    inner = tar_bytes([("decoy", b"x")]) * 5
    data = tar_bytes([member(name, inner[:size], mtime=t) for name, size, t in files], format) * 2
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prefetch, "WINDOW_BYTES", window)
        patch.setattr(tar_headers, "_RUN_HEADERS", 17)
        assert listed(data) == (by_tarfile(data) if files else [])


@pytest.mark.parametrize(
    "field", [b"          5 ", b"5" + bytes(11), b"000000000005", b"\x80" + bytes(10) + b"\5"]
)
def test_each_spelling_of_a_size(field):
    data = patched(tar_bytes([("a", b"12345"), ("b", b"6")]), 124, field)
    assert listed(data) == by_tarfile(data) == [("a", 512, 5), ("b", 1536, 1)]


def test_oddities_of_old_writers():
    data = tar_bytes([("é", b"1"), ("b", b"2")], tarfile.USTAR_FORMAT)
    folder = tar_bytes([member("d", type=tarfile.DIRTYPE), ("b", b"2")])
    for odd in (
        patched(data, 0, b"", signed=True),
        patched(data, 0, b"a\0junk"),
        patched(folder, 124, b"00000010000"),  # A folder with a size has no data.
        patched(patched(folder, 156, b"\0"), 0, b"d/"),
    ):
        assert listed(odd) == by_tarfile(odd) != []


def test_a_pax_size_overrides_the_header():
    inner = tar_bytes([("decoy", b"x")])
    data = tar_bytes([member(n, inner, pax_headers={"size": str(len(inner))}) for n in "abc"])
    for _, offset, _ in by_tarfile(data):
        data = patched(data, offset - 512 + 124, b"0" * 11)
    assert listed(data) == by_tarfile(data) and len(listed(data)) == 3


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("mmap", [True, False])
def test_a_member_past_8_gib(tmp_path, format, mmap):
    size = 9 << 30
    with open(path := tmp_path / "a.tar", "wb") as file:
        file.write(member("large", size=size)[0].tobuf(format))
        file.seek(size, os.SEEK_CUR)
        file.write(tar_bytes([("last", b"the end")], format))
    records = archive.open(path, mmap=mmap)
    with tarfile.open(path) as theirs:
        assert records.offsets.tolist() == [own.offset_data for own in theirs]
    assert records.sizes.tolist() == [size, 7] and bytes(records.by_key("last")) == b"the end"


def test_links(tmp_path):
    long = "d/" + "n" * 150
    members = [
        ("d/a", b"old"),
        link("hard", "./d/a", tarfile.LNKTYPE),
        ("d/a", b"new"),
        link("e/chain", "../e/soft"),
        link("e/soft", "../d/a"),
        (long, b"long"),
        link("far", long),
        *(link("loop", "loop"), link("outside", "/etc/passwd"), link("up", "../d/a")),
    ]
    for format in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        path = write_tar(tmp_path / f"{format}.tar", members, format)
        assert dict(items(archive.open(path))) == {
            **dict.fromkeys(("d/a", "e/chain", "e/soft"), b"new"),
            "hard": b"old",
            long: b"long",
            "far": b"long",
        }
        (problem,) = laymap.check(path)
        assert "3 links lead to no file" in problem


def test_damage_is_placed():
    data = tar_bytes([(f"{n}", b"x" * 600) for n in range(4)])
    for damaged, message in [
        (data[:3072] + b"?" + data[3073:], "after '1' at byte 3072: expected a tar header"),
        (data[:3072] + bytes(512) + data[3584:], "byte 3584: expected a tar header"),
        (data[:3100], "at byte 3072.*cut short"),
        (data[:4200], "member '2' at byte 3584.*cut short"),
        (patched(data, 124, b"-0000001000"), "byte 0: expected a tar header"),
        (tar_bytes([("n" * 200, b"")])[:1024], "no member after it"),
        (tar_bytes([("n" * 200, b"")]).replace(b"210 path", b"999 path"), "a pax record"),
        (b"", "cut short"),
        (b"text\n" * 200, "another format"),
    ]:
        with pytest.raises(laymap.FormatError, match=f"^a.tar: .*{message}"):
            listed(damaged)


def test_a_huge_extended_header_is_refused(monkeypatch):
    monkeypatch.setattr(tar_headers, "MAX_EXTENSION_BYTES", 100)
    pytest.raises(laymap.LimitError, listed, tar_bytes([("n" * 200, b"")]))


def test_members_are_read_with_no_decoding_whatever_the_name(tmp_path, monkeypatch):
    monkeypatch.setattr(archive.Archives, "decode", None)
    paths = [write_tar(tmp_path / name, [("a", b"1")]) for name in ("a.tar", "b", "c.zip")]
    assert items(archive.open(paths)) == [("a", b"1")] * 3
