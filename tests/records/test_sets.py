"""The engine's behaviour over many shards, in the cache, and in combined sets."""

import array
import os
import pickle
import shutil
import subprocess
import sys
from collections import deque

import numpy as np
import pytest

import laymap
from laymap.formats import recordio, tensor
from laymap.records import catalog
from laymap.storage import Stamp, cache, joined
from laymap.storage.progress import listening
from tests.formats.recordio.files import image, numbered, payloads_of, write, write_faces
from tests.support import let_settle


def write_shards(folder, count, each=5):
    payloads = numbered(count * each)
    for number in range(count):
        write(folder / f"{number:03}.rec", payloads[number * each :][:each])
    return payloads


@pytest.mark.parametrize("mapped_files", [1000, 10, 0])
def test_many_shards_read_alike_whether_or_not_all_can_be_mapped(
    tmp_path, monkeypatch, mapped_files
):
    monkeypatch.setattr(joined, "MAX_MAPPED_FILES", mapped_files)
    payloads, records = write_shards(tmp_path, 50), recordio.open(tmp_path)
    positions = np.random.default_rng(0).permutation(250)
    assert payloads_of(records.batch(positions)) == [payloads[n] for n in positions]
    assert records.sizes.tolist() == list(map(len, payloads))
    whole = b"".join(open(path, "rb").read() for path in records.paths)  # noqa: SIM115
    assert [
        whole[at + 8 :][:size] for at, size in zip(records.offsets, records.sizes, strict=True)
    ] == payloads


def test_a_length_that_passes_its_shard_never_reads_the_next(tmp_path):
    write_shards(tmp_path, 2, each=20)
    os.truncate(tmp_path / "000.rec", (tmp_path / "000.rec").stat().st_size - 4)
    records = recordio.open(tmp_path)
    for read in (
        lambda: records[19],
        lambda: records.batch(range(40)),
        lambda: records.gather(range(40)),
    ):
        with pytest.raises(laymap.TruncatedError, match=r"000\.rec: record 19"):
            read()


def test_a_shard_that_is_replaced_before_its_first_read_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MIN_WORK_BYTES", 0)
    write_shards(tmp_path, 40)
    let_settle()
    recordio.open(tmp_path)
    records = recordio.open(tmp_path)
    write(tmp_path / "039.rec", [b"other"])
    assert bytes(records[0]) == b"record 0"
    with pytest.raises(laymap.ChangedError, match=r"039\.rec"):
        records[-1]


def test_adding_a_shard_indexes_no_other_again(tmp_path, monkeypatch):
    for module in (cache, catalog):
        monkeypatch.setattr(module, "MIN_WORK_BYTES", 0)
    payloads, indexed, index_shard = write_shards(tmp_path, 3), [], catalog.index_shard
    let_settle()
    recordio.open(tmp_path, index=False)
    write(tmp_path / "000a.rec", [b"new"])
    let_settle()
    monkeypatch.setattr(
        catalog,
        "index_shard",
        lambda *given: indexed.append(given[1].file.path) or index_shard(*given),
    )
    reports = []
    with listening(lambda *report: reports.append(report)):
        records = recordio.open(tmp_path, index=False)
    assert indexed == [str(tmp_path / "000a.rec")] and reports[-1] == ("Indexing", 4, 4, "shards")
    assert payloads_of(records) == [*payloads[:5], b"new", *payloads[5:]]
    assert records.keys.tolist() == list(range(16))


@pytest.mark.parametrize("mmap", [True, False])
def test_a_new_inode_number_alone_is_no_change(tmp_path, monkeypatch, mmap):
    monkeypatch.setattr(cache, "MIN_WORK_BYTES", 0)
    payloads = write_shards(tmp_path, 40)
    let_settle()
    recordio.open(tmp_path)
    records, of = recordio.open(tmp_path, mmap=mmap), Stamp.from_status
    monkeypatch.setattr(
        Stamp, "from_status", lambda status: of(status)._replace(inode=status.st_ino + 1)
    )
    monkeypatch.delattr(catalog, "index_shard")
    assert payloads_of(records) == payloads_of(recordio.open(tmp_path)) == payloads


def rot(entry):
    before = os.stat(entry.path)
    with open(entry.path, "r+b") as file:
        file.seek(8192)
        file.write(bytes(4096))
    os.utime(entry.path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_check_reads_the_sources_and_replaces_what_the_cache_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MIN_WORK_BYTES", 0)
    path = write(tmp_path / "a.rec", [image(b"%d" % n, 1 + n % 9) for n in range(20_000)])
    (tmp_path / "t.tns").write_text("".join(f"{n % 97 + 1} {n + 1} 2.5\n" for n in range(20_000)))
    let_settle()

    def read():
        images = recordio.open_images(path)
        return (
            images.offsets.tolist(),
            images.labels.tolist(),
            tensor.open(tmp_path / "t.tns").coords.tolist(),
        )

    right = read()
    for entry in cache.entries():
        if entry.size > 20_000:
            rot(entry)
    assert all(own != other for own, other in zip(read(), right, strict=True))
    assert laymap.check(path) == laymap.check(tmp_path / "t.tns") == []
    assert read() == right


@pytest.fixture
def two_face_sets(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    return [write_faces(tmp_path / "a", [2, 1, 1]), write_faces(tmp_path / "b", [1, 2])]


@pytest.mark.parametrize("known_by", ["meta record", "property", "property alone"])
def test_two_face_sets_are_not_opened_as_one(two_face_sets, known_by):
    for path in two_face_sets if known_by != "meta record" else ():
        (path.parent / "property").write_text("3,112,112")
        if known_by == "property alone":
            write(path, [image(b"jpeg", 0), image(b"jpeg", 1)])
    with pytest.raises(laymap.FormatError, match=r"different face sets.*offset_labels=True"):
        recordio.open_images(two_face_sets)


def test_offset_labels_keep_classes_apart_in_any_subset(two_face_sets):
    first, second = map(recordio.open_images, two_face_sets)
    joint = pickle.loads(pickle.dumps(laymap.concat([first[:3], second], offset_labels=True)))
    wanted = [0, 0, 1, 3, 4, 4]
    assert joint.labels.tolist() == [label for _, label in joint] == wanted
    assert [label for _, label in joint.batch([5, 0] * 10)] == [4, 0] * 10 and joint[3][1] == 3
    assert laymap.concat([first, second]).labels.tolist() == [0, 0, 1, 2, 0, 1, 1]
    pytest.raises(TypeError, laymap.concat, [recordio.open(two_face_sets[0])], offset_labels=True)


def test_label_type_gives_classes_and_refuses_anything_else(tmp_path):
    path = write(
        tmp_path / "a.rec", [image(b"x", label) for label in [3.0, [4.0]] * 10 + [0.5, [1.0, 2.0]]]
    )
    images = recordio.open_images(path, label_type=int)
    for labels in (
        [label for _, label in images[:20].batch(range(20))],
        images[:20].labels.tolist(),
    ):
        assert labels == [3, 4] * 10 and set(map(type, labels)) == {int}
    for read in (
        lambda: images[20],
        lambda: images[21],
        lambda: images.labels,
        lambda: images.batch(range(22)),
    ):
        with pytest.raises(laymap.FormatError, match=r"record 2[01].*whole number.*label_type"):
            read()


def test_map_runs_its_function_once_and_lets_its_errors_through(tmp_path):
    calls = []

    def function(record):
        calls.append(bytes(record))
        raise IndexError("its own")

    mapped = recordio.open(write(tmp_path / "a.rec", numbered(3))).map(function)
    for read in (lambda: mapped[1], lambda: mapped.batch([1]), lambda: next(mapped.batches([[1]]))):
        pytest.raises(IndexError, read).match("its own")
    assert calls == [numbered(3)[1]] * 3


@pytest.mark.parametrize("size", [0, 7, 300, 2000])
@pytest.mark.parametrize("count", [3, 40])
def test_padded_never_cuts_and_shows_no_neighbour(tmp_path, size, count):
    payloads = [bytes([n + 1]) * (size * n // count) for n in range(count)][::-1]
    records = recordio.open(write(tmp_path / "a.rec", payloads))
    rows, lengths = records.padded(range(count), size + 5)
    assert [bytes(row) for row in rows] == [payload.ljust(size + 5, b"\0") for payload in payloads]
    assert lengths.tolist() == list(map(len, payloads)) and rows.flags.writeable
    if size:
        pytest.raises(ValueError, records.padded, range(count), 1).match("record 0 has")


def test_batches_keep_a_samplers_state_exact_and_raise_at_the_right_batch(tmp_path):
    payloads = numbered(5000)
    records, sampler = recordio.open(write(tmp_path / "a.rec", payloads)), laymap.Sampler(5000, 8)
    wanted = [[payloads[n] for n in batch] for batch in laymap.Sampler(5000, 8)]
    for number, batch in enumerate(records.batches(sampler)):
        assert payloads_of(batch) == wanted[number]
        assert sampler.state_dict()["position"] == 8 * number + 8
    assert number == len(wanted) - 1 and sampler.epoch == 1
    batches = records.batches([[0], [1], [5000]])
    assert len(next(batches)) == len(next(batches)) == 1
    pytest.raises(IndexError, next, batches)


@pytest.mark.parametrize("batch", [[0], np.array([0]), array.array("q", [0]), deque([0])])
def test_batches_copy_a_batch_that_their_source_refills(tmp_path, batch):
    def refilled():
        for batch[0] in range(9):
            yield batch

    records = recordio.open(write(tmp_path / "a.rec", numbered(9)))
    assert [bytes(record) for (record,) in records.batches(refilled())] == numbered(9)


@pytest.mark.skipif(sys.platform == "win32", reason="needs limits")
@pytest.mark.parametrize("mmap", [True, False])
def test_more_shards_than_descriptors(tmp_path, mmap):
    payloads = write_shards(tmp_path, 300, each=1)
    shutil.rmtree(os.environ["LAYMAP_CACHE"])
    code = f"""
import resource, laymap
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
records = laymap.open({str(tmp_path)!r}, mmap={mmap})
assert records.mapped == {mmap}
assert list(map(bytes, records.batch(range(299, -1, -1)))) == {payloads[::-1]}
"""
    subprocess.run([sys.executable, "-c", code], check=True)
