import bz2
import gzip
import io
import lzma
import tarfile

import pytest

import laymap
from laymap.formats import tensor
from laymap.storage import scratch

CODECS = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
each_codec = pytest.mark.parametrize("codec", CODECS.values(), ids=CODECS)


@each_codec
def test_concatenated_streams_are_all_read(read, codec):
    long = b"".join(b"%d 1 0.5\n" % row for row in range(1, 150_001))
    t = read(codec.compress(long) + bytes(4) + codec.compress(b"1 2 7\n"), cache=False)
    assert (t.shape, t.nnz, t.values[-1]) == ((150_000, 2), 150_001, 7)


@each_codec
def test_a_cut_or_damaged_later_stream_is_never_dropped(read, codec):
    first, second = codec.compress(b"1 1 5\n"), codec.compress(b"2 2 7\n")
    with pytest.raises(laymap.TruncatedError, match="cut short"):
        read(first + second[:-5])
    with pytest.raises(laymap.FormatError, match="damaged"):
        read(first + b"?" + second[1:])


@each_codec
def test_expansion_is_limited(read, codec, monkeypatch):
    monkeypatch.setattr(scratch, "GZIP_ALLOWANCE", 0)
    with pytest.raises(laymap.LimitError, match="expands"):
        read(codec.compress(b"\n" * 3_000_000))


@pytest.mark.parametrize("suffix", CODECS)
def test_the_name_chooses_the_compression_and_the_form(tmp_path, suffix):
    path = tmp_path / f"a.tns{suffix}"
    tensor.save(path, [[1]], [5], (2,))
    assert CODECS[suffix].decompress(path.read_bytes()) == b"2 5.0\n"
    with pytest.raises(ValueError, match="cannot be compressed"):
        tensor.save(tmp_path / f"a.safetensors{suffix}", [[1]], [5], (2,))


def test_a_name_never_promises_a_compression_that_is_absent(tmp_path):
    with pytest.raises(ValueError, match=r"cannot write \.zst"):
        tensor.save(tmp_path / "a.tns.zst", [[1]], [5], (2,), to="frostt")


@pytest.mark.parametrize("kind", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_tar_archive_is_named(read, kind):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", format=kind) as archive:
        archive.addfile(tarfile.TarInfo("662_bus/662_bus.mtx"))
    with pytest.raises(laymap.FormatError, match="tar archive; unpack"):
        read(packed.getvalue())
