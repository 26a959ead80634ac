import os
import subprocess
import sys

import pytest

import laymap
from laymap.formats import recordio
from laymap.records import catalog
from laymap.storage import cache
from tests.formats.recordio.files import numbered, payloads_of, write
from tests.support import let_settle


@pytest.mark.parametrize(
    "keys",
    [
        [5, -2, 900],
        [2**63 + 1, 0, 7],
        [2**70, -1, 2**63],
        ["007", "7", "+7"],
        ["1", "02", "3"],
        ["1 2", "3 4", "5 6"],
        ["à", "ключ #1", '"q"'],
        ["1.0", "2.0", "1e3"],
        ["plumless", "buckeroo", "x"],  # The first two have one CRC-32.
    ],
)
def test_keys_come_back_as_written(tmp_path, keys):
    records = recordio.open(write(tmp_path / "a.rec", numbered(3), keys))
    assert records.keys.tolist() == list(records.keys) == keys
    assert [bytes(records.by_key(key)) for key in keys] == numbered(3)
    for absent in ("absent", 12345, 2**200, None, 5.5):
        pytest.raises(KeyError, records.by_key, absent)


def test_key_type_settles_what_numbers_are(tmp_path):
    path = write(tmp_path / "a.rec", numbered(2), ["01", "2"])
    assert recordio.open(path, key_type=int).keys.tolist() == [1, 2]
    write(path, numbered(2), [1, 2])
    assert recordio.open(path, key_type=str).keys.tolist() == ["1", "2"]
    write(path, numbered(2), [1, "cat"])
    with pytest.raises(laymap.FormatError, match=r"line 2.*integer key"):
        recordio.open(path, key_type=int)


@pytest.mark.parametrize("keys", [[3, 1, 2], ["a", "b", "é"]])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", " \t\n"),
        lambda text: "\n" + text.replace("\n", "\n \n"),
        lambda text: text.rstrip(),
        lambda text: text.replace("\t", "  "),
        lambda text: text.replace("\t", " ", 1),
        lambda text: " ".join(text.rsplit("\t", 1)),
        lambda text: text.replace("\t", " \t "),
        lambda text: text.replace("\n", "\tnote\n"),
    ],
)
def test_an_index_reads_the_same_however_it_was_saved(tmp_path, save, keys):
    path = write(tmp_path / "ü.rec", numbered(3), keys)
    index = path.with_suffix(".idx")
    index.write_bytes(save(index.read_text("utf-8")).encode())
    records = recordio.open(path)
    assert records.keys.tolist() == keys and payloads_of(records) == numbered(3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"0\t0\n1\tx\n", "line 2"),
        (b"0\t0\n\n1\n", "line 3"),
        (b"0\t0\n1\t-16\n", "line 2"),
        (b"0\t0\n1\t18\n", "line 2.*another file"),
        (b"0\t0\n1\t4000\n", "record 1 at byte 4000.*longer than the data"),
        ("0\t0\n".encode("utf-16"), "UTF-16"),
        (b"0 100\n100 50\n150 70\n", "TFRecord"),
    ],
)
def test_a_bad_index_is_explained(tmp_path, text, message):
    path = write(tmp_path / "a.rec", numbered(3))
    path.with_suffix(".idx").write_bytes(text)
    with pytest.raises(laymap.FormatError, match=message):
        recordio.open(path)


def test_reopening_maps_the_index_and_never_a_stale_one(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MIN_WORK_BYTES", 0)
    path = write(tmp_path / "a.rec", numbered(3), [1, 2, 3])
    let_settle()
    recordio.open(path)
    with monkeypatch.context() as patch:
        patch.delattr(catalog, "index_shard")
        assert recordio.open(path).keys.tolist() == [1, 2, 3]
    before = path.with_suffix(".idx").stat()
    write(path, numbered(3), [4, 5, 6])
    os.utime(path.with_suffix(".idx"), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert recordio.open(path).keys.tolist() == [4, 5, 6]
    assert sorted(os.listdir(tmp_path)) == ["a.idx", "a.rec"]


def test_every_way_to_name_a_set(tmp_path):
    payloads = numbered(90)
    paths = [
        write(tmp_path / f"part-{n}.rec", payloads[30 * n :][:30], index=n != 1) for n in (2, 0, 1)
    ]
    paths = sorted([*paths, write(tmp_path / "part-1b.rec", [])])
    (tmp_path / "._part-0.rec").write_bytes(b"litter")
    for named in (paths, tmp_path, ";".join(map(str, paths)), tmp_path / "part-*"):
        records = laymap.open(named)
        assert payloads_of(records) == [bytes(records[n]) for n in range(90)] == payloads
        assert payloads_of(records.batch(range(89, -1, -1))) == payloads[::-1]
    with pytest.raises(FileNotFoundError, match="absent"):
        recordio.open([paths[0], tmp_path / "absent.rec"])


def test_the_index_of_a_linked_file_is_found_beside_either(tmp_path):
    path = write(tmp_path / "a.rec", numbered(2), [7, 8])
    (tmp_path / "link.rec").symlink_to(path)
    assert recordio.open(tmp_path / "link.rec").keys.tolist() == [7, 8]


def test_ten_thousand_shards_under_a_small_descriptor_limit(tmp_path):
    for number in range(10_000):
        write(tmp_path / f"{number:05}.rec", [b"%d" % number], index=number % 2)
    script = """
import resource, sys, numpy as np, laymap
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
sets = [laymap.open(sys.argv[1]) for _ in range(2)]
positions = np.random.default_rng(0).permutation(10_000)[:4096]
for batch in [records.batch(positions) for records in sets]:
    assert [int(bytes(record)) for record in batch] == positions.tolist()
assert sets[0].mapped
alone = [laymap.open(path) for path in sets[0].paths[:2000]]
assert [int(bytes(records[0])) for records in alone] == list(range(2000))
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


@pytest.mark.parametrize("shuffled", [False, True])
def test_an_index_cut_in_mid_number_never_gives_another_record(tmp_path, shuffled):
    path = write(tmp_path / "a.rec", [b"%08d" % n * 4 for n in range(120)])
    lines = path.with_suffix(".idx").read_bytes().splitlines(keepends=True)
    content = b"".join(lines[::-7] + lines[1::7] if shuffled else lines)
    refused = 0
    for size in range(len(content)):
        path.with_suffix(".idx").write_bytes(content[:size])
        try:
            records = recordio.open(path)
        except laymap.FormatError:
            refused += 1
        else:
            assert int(bytes(records[-1][:8])) == records.keys[-1]
    assert refused > len(content) / 2


def test_a_whole_index_needs_no_last_line_end(tmp_path):
    path = write(tmp_path / "a.rec", [b"%08d" % n * 4 for n in range(120)])
    lines = path.with_suffix(".idx").read_bytes().splitlines()
    path.with_suffix(".idx").write_bytes(b"\n".join([*lines[2:], *lines[:2]]))
    assert recordio.open(path).keys.tolist() == [*range(2, 120), 0, 1]


@pytest.mark.parametrize("content", [b"", b"\r\n\n"])
def test_an_empty_index_does_not_hide_a_full_file(tmp_path, content):
    path = write(tmp_path / "a.rec", numbered(3))
    path.with_suffix(".idx").write_bytes(content)
    pytest.raises(laymap.FormatError, recordio.open, path).match("index is empty.*index=False")
    assert len(recordio.open(write(path, []))) == 0
