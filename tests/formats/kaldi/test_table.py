import gzip
import os
import struct
import sys

import numpy as np
import pytest

import laymap
from laymap import FormatError, TruncatedError
from laymap.formats import kaldi
from laymap.formats.kaldi import lists
from tests.formats.kaldi.files import CM, CM2, CM3, binary, integer, matrix, wav, write
from tests.support import let_settle

STEREO = np.arange(-20, 20).reshape(20, 2)


def items(table):
    return {key: item.tolist() for key, item in zip(table.keys.tolist(), table, strict=True)}


def saved(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize(
    "stored", [binary(matrix(3, 2)), CM, CM2, CM3, wav(STEREO[:3]), b" [\n 1 2\n 3 4\n 5 6 ]\n"]
)
def test_ranges_include_both_ends(tmp_path, stored, mmap):
    ark = write(tmp_path / "a.ark", {"u": stored})
    whole = kaldi.open(ark)[0]
    wanted = {"1:2": whole[1:], "0:1,1:1": whole[:2, 1:], ":,0:0": whole[:, :1], "2:5": whole[2:]}
    scp = saved(tmp_path / "r.scp", "".join(f"{key} {ark}:2[{key}]\n" for key in wanted))
    table = kaldi.open(scp, mmap=mmap)
    assert items(table) == {key: part.tolist() for key, part in wanted.items()}
    assert table.lengths.tolist() == [2, 2, 3, 1]


@pytest.mark.parametrize("ranges", ["0:6", "3:3", "2:1", "0:1,0:2", "", "1", "-1:2", ":,:,:"])
def test_a_range_outside_the_object_is_refused_with_its_line(tmp_path, ranges):
    ark = write(tmp_path / "a.ark", {"u": binary(matrix(3, 2))})
    with pytest.raises(FormatError, match=r"r\.scp: line 2: .* no range of 3 rows and 2 columns"):
        kaldi.open(saved(tmp_path / "r.scp", f"\nu {ark}:2[{ranges}]\n"))


@pytest.mark.parametrize("location", ["touch {} |", "touch {}|[0:1]", "| touch {}", "-"])
def test_a_command_is_refused_and_never_run(tmp_path, location):
    scp = saved(tmp_path / "wav.scp", f"u {location.format(tmp_path / 'ran')}\r\n")
    pytest.raises(FormatError, kaldi.open, scp).match("line 1: .* runs no command")
    pytest.raises(FormatError, kaldi.open, f"ark:touch {tmp_path}/ran |").match("runs none")
    assert not (tmp_path / "ran").exists()


def test_relative_paths_start_from_root_the_working_directory_or_the_scp(tmp_path, monkeypatch):
    for first, name in enumerate(("data", "recipe", "other")):
        (tmp_path / name).mkdir()
        write(tmp_path / name / "a b:1.ark", {"u": binary(matrix(1, 1, first))})
    scp = saved(tmp_path / "data" / "feats.list", "u a b:1.ark:2\n")
    assert kaldi.open(scp)[0].item() == 0
    monkeypatch.chdir(tmp_path / "recipe")
    assert kaldi.open(f"scp,s,cs:{scp}")[0].item() == 1
    assert kaldi.open(scp, root=tmp_path / "other")[0].item() == 2
    pytest.raises(FormatError, kaldi.open, scp, root="/").match("line 1: there is no file.*root=")


def test_a_stale_scp_is_refused_at_every_wrong_offset(tmp_path):
    for stored in (binary(np.frombuffer(b"\n 1 \n12 \n\n  ", "f4")), b"17 2 3 \n"):
        ark = write(tmp_path / "a.ark", {"u": stored, "v": stored})
        for offset in set(range(ark.stat().st_size + 2)) - {2, 4 + len(stored)}:
            scp = saved(tmp_path / "b.scp", f"u {ark}:{offset}\n")
            pytest.raises(FormatError, kaldi.open, scp).match(r"a\.ark: record 0.* line 1 of")


def test_a_folder_gives_each_utterance_once(tmp_path):
    for number in (1, 2, 3):
        objects = {f"u{number}": binary(matrix(number))}
        write(tmp_path / f"feats.{number}.ark", objects, scp=number < 3)
    for paths in (tmp_path, tmp_path / "feats.*"):
        assert laymap.open(paths).keys.tolist() == ["u1", "u2", "u3"]
    write(tmp_path / "cmvn.ark", {"speaker": binary(np.zeros((2, 4)))})
    pytest.raises(FormatError, kaldi.open, tmp_path).match("cmvn.scp and .* different kinds")
    saved(tmp_path / "all.scp", (tmp_path / "feats.2.scp").read_text())
    pytest.raises(FormatError, kaldi.open, tmp_path).match("all.scp and feats.2.scp list the same")


def test_reopening_a_large_scp_parses_nothing(tmp_path, monkeypatch):
    write(tmp_path / "a.ark", {f"u{n}": binary(matrix(1, first=n)) for n in range(3000)})
    let_settle()
    wanted = items(kaldi.open(tmp_path / "a.scp"))
    monkeypatch.delattr(lists, "lines_of")
    assert items(kaldi.open(tmp_path)) == wanted and wanted["u2999"] == [[2999, 3000, 3001]]


def test_text_reads_the_same_as_people_save_it(tmp_path):
    clean = "m  [\n  1 -inf \n  3 4e1 ]\nv  [ 1.5 2 ]\nali 7 -1 \nnone \nlast 3 \n"
    wanted = {"m": [[1, -np.inf], [3, 40]], "v": [1.5, 2], "ali": [7, -1], "none": [], "last": [3]}
    for text in (
        clean,
        "\ufeff" + clean.replace("\n", "\r\n"),
        clean.replace(" \n", "\n").rstrip(),
        clean.replace(" ", "\t").replace("\n", "\n\n"),
    ):
        assert items(kaldi.open(saved(tmp_path / "t.ark", text))) == wanted


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (b" [\n 1 2\n 3 ]\n", "record 1 at byte 17: the number of columns changed"),
        (b" [ 1 x ]\n", "record 1 at byte 17: could not convert string 'x'"),
        (b"9999999999\n", "could not convert"),
        (b" [ 1 \nw [ 2 ]\n", "a ']' before the next"),
        (b"HELLO WORLD\n", "found b'HELLO WORLD'"),
        (b"PKL\x80\4", "a Python pickle"),
        (b"fLaC\0", "FLAC"),
        (b"\0BSM \4\0\0\0\0", "the token b'SM '"),
        (b"\0B" + integer(3) + b"w ", "single number"),
        (b"\0B" + integer(1) + integer(1) + integer(5), "posterior"),
        (b"\0B" + integer(2) + integer(1) + b"\5\0\0\0\0", "byte 27: expected an integer's size"),
        (b"\0BFM " + integer(-1) + integer(1), "record 1, rows at byte 21: expected at least 0"),
        (wav(STEREO, width=1), "16-bit PCM"),
    ],
)
def test_other_objects_and_damage_are_named(tmp_path, stored, message):
    ark = write(tmp_path / "a.ark", {"good": b"1 2 3 4\n", "u": stored})
    for path in (ark, ark.with_suffix(".scp")):
        pytest.raises(FormatError, lambda path=path: list(kaldi.open(path))).match(message)


@pytest.mark.parametrize("name", ["a.ark", "a.scp"])
def test_a_gzipped_table_says_how_to_unpack_it(tmp_path, name):
    write(tmp_path / "a.ark", {"u": CM})
    packed = gzip.compress((tmp_path / name).read_bytes())
    for path in (tmp_path / f"{name}.gz", tmp_path / name):
        pytest.raises(FormatError, kaldi.open, saved(path, packed)).match("gzip.*gunzip")


def test_wav_files_of_every_form(tmp_path):
    plain = wav(STEREO)
    fields = (b"WAVE", b"fmt ", 16, 1, 2, 8000, 32000, 4, 16, b"data", 80)
    big_endian = struct.pack(">4sI4s4sIHHIIHH4sI", b"RIFX", 116, *fields)
    extensible = (
        struct.pack("<IH", 40, 0xFFFE) + plain[22:36] + struct.pack("<HHII12x", 22, 16, 3, 1)
    )
    forms = {
        "plain": plain,
        "tagged": plain[:36] + b"LIST\3\0\0\0abc\0" + plain[36:] + b"id3 \2\0\0\0ab",
        "piped": plain[:40] + b"\xff" * 4 + plain[44:] + b"\1",
        "unsized": plain[:40] + bytes(4) + plain[44:],
        "extensible": plain[:16] + extensible + plain[36:],
        "big": big_endian + STEREO.astype(">i2").tobytes(),
    }
    lines = [f"{key} {saved(tmp_path / f'{key}.wav', form)}\n" for key, form in forms.items()]
    table = kaldi.open(saved(tmp_path / "wav.scp", "".join(lines)))
    assert items(table) == dict.fromkeys(forms, STEREO.tolist())
    assert {item.dtype for item in table} == {np.dtype(np.int16)} and set(table.rates) == {8000}
    saved(tmp_path / "plain.wav", plain[:-1])
    pytest.raises(TruncatedError, kaldi.open, tmp_path / "wav.scp").match(r"plain\.wav: record 0")


def test_segments_cut_utterances_from_recordings(tmp_path):
    scp = write(tmp_path / "wav.ark", {"r": wav(STEREO, rate=10)}).with_suffix(".scp")
    segments = saved(tmp_path / "segments", "a r 0.26 0.5\nb r 1.8 2.4 1\nc r 1.9 -1\n")
    wanted = {"a": STEREO[3:5], "b": STEREO[18:, 1:], "c": STEREO[19:]}
    assert items(kaldi.open(scp, segments=segments)) == {k: v.tolist() for k, v in wanted.items()}
    for line in ("a x 0 1", "a r 0", "a r 0 2.5", "a r 1 0", "a r 0 1 2", "a r nan 1", "a r 0 1,5"):
        saved(segments, f"\n{line}\n")
        pytest.raises(FormatError, kaldi.open, scp, segments=segments).match("segments: line 2")


def test_check_reports_repeated_keys(tmp_path):
    (problem,) = laymap.check(saved(tmp_path / "a.ark", "a 1\nb 2\na 3\n"))
    assert "repeats 1 keys, such as 'a'" in problem


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files")
@pytest.mark.parametrize("mmap", [True, False])
def test_past_4_gib(tmp_path, mmap):
    with open(tmp_path / "a.ark", "wb") as ark:
        ark.write(b"huge \0BFM " + integer(1 << 30) + integer(2))
        ark.seek((8 << 30) - 8, os.SEEK_CUR)
        ark.write(matrix(1, 2, 5).tobytes() + b"after " + binary(matrix(2)))
    table = kaldi.open(ark.name, mmap=mmap)
    assert table.lengths.tolist() == [1 << 30, 2] and table[1].tolist() == matrix(2).tolist()
    last = (1 << 30) - 1
    scp = saved(tmp_path / "a.scp", f"end a.ark:5[{last}:{last}]\nafter a.ark:{(8 << 30) + 26}\n")
    assert items(kaldi.open(scp, mmap=mmap)) == {"end": [[5, 6]], "after": matrix(2).tolist()}
