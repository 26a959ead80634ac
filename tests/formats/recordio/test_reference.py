"""Files written by MXNet, InsightFace and SageMaker, with the answers that MXNet and dmlc give."""

import hashlib
import re

import numpy as np
import pytest

import laymap
from laymap.formats import recordio
from tests.formats.recordio.files import payloads_of
from tests.support import expected, reference

DATA = reference("recordio")
EXPECTED = expected("recordio/expected.json")
FILES = EXPECTED["files"] | EXPECTED["synthetic"]
SPLIT10 = DATA / "mxnet/split10.rec"


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def ids(records):
    return [recordio.unpack_image(record)[2] for record in records]


@pytest.mark.parametrize("index", [None, False])
@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("name", FILES)
def test_payloads(name, mmap, index):
    facts = FILES[name]
    records = laymap.open(DATA / name, mmap=mmap, index=index)
    everything = range(len(records))
    assert len(records) == facts["count"]
    for record in facts["records"]:
        assert sha256(records[record["position"]]) == record["sha256"]
        assert records.offsets[record["position"]] == record["offset"]
    singly = [bytes(records[position]) for position in everything]
    assert payloads_of(records) == payloads_of(records.batch(everything)) == singly
    buffer, bounds = records.gather(everything)
    assert payloads_of(np.split(buffer, bounds[1:])[:-1]) == singly
    if "payloads_sha256" in facts:
        assert sha256(buffer) == facts["payloads_sha256"]


@pytest.mark.parametrize("name", [name for name in FILES if "keys" in FILES[name]])
def test_keys_and_writing_the_same_bytes(name, tmp_path):
    facts, records = FILES[name], recordio.open(DATA / name)
    assert records.keys.tolist() == facts["keys"]
    for key, position in zip(facts["keys"], facts["read_idx_position"], strict=True):
        assert sha256(records.by_key(key)) == facts["records"][position]["sha256"]
    with recordio.Writer(tmp_path / "copy.rec") as out:
        for key, record in zip(records.keys, records, strict=True):
            out.write(record, key)
    for suffix in (".rec", ".idx"):
        original = (DATA / name).with_suffix(suffix).read_bytes()
        assert (tmp_path / f"copy{suffix}").read_bytes() == original


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize(
    "name", [n for n, f in FILES.items() if f["count"] and "header" in f["records"][0]]
)
def test_image_headers(name, mmap):
    images = recordio.open_images(DATA / name, faces=False, mmap=mmap)
    batch = images.batch(range(len(images)))
    for record in FILES[name]["records"]:
        position, label = record["position"], record["header"]["label"]
        for body, found in (images[position], batch[position]):
            assert sha256(body) == record["body_sha256"]
            assert np.asarray(found).tolist() == label
        row = np.atleast_1d(images.labels[position])
        assert row[~np.isnan(row)].tolist() == np.atleast_1d(label).tolist()


@pytest.mark.parametrize("index", [None, False])
@pytest.mark.parametrize("folder", ["face_flat", "face_meta", "face_vector"])
def test_face_sets_show_images_and_classes(folder, index):
    images = recordio.open_images(DATA / "mxnet" / folder, index)
    classes = [0, 0, 0, 1, 2, 2, 2, 2, 3, 3]
    assert [label for _, label in images] == images.labels.tolist() == classes
    assert all(type(label) is int and bytes(body[:2]) == b"\xff\xd8" for body, label in images)


def test_detection_boxes():
    _, label = recordio.open_images(DATA / "public/cars_detection.rec")[0]
    _, *listed, _ = (DATA / "public/cars_detection.lst").read_text().splitlines()[0].split("\t")
    np.testing.assert_array_equal(recordio.boxes(label), np.float32([listed[4:]]))
    counts = [
        len(recordio.boxes(label))
        for _, label in recordio.open_images(DATA / "mxnet/detection.rec")
    ]
    assert 0 in counts and max(counts) == 2


@pytest.mark.parametrize("name", FILES)
def test_sound_files_have_no_problems(name, command):
    problems = laymap.check(DATA / name)
    assert len(problems) == ("duplicate_keys" in name), problems
    assert command("info", DATA / name)[0] == 0


@pytest.mark.parametrize("name", EXPECTED["index_variants"])
def test_index_variants(name):
    upstream = EXPECTED["index_variants"][name]
    if "failed_tell" in name:
        with pytest.raises(laymap.FormatError, match=r"line 8.*18446744073709551615.*rebuild"):
            recordio.open(SPLIT10, DATA / name)
    else:
        wanted = upstream["dmlc_cpp" if upstream["mxnet_python"] == "error" else "mxnet_python"]
        assert ids(recordio.open(SPLIT10, DATA / name)) == wanted


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ("public/dali_tfrecord_train.idx", "TFRecord"),
        ("public/dali_recordio_train.idx", "another file"),
        ("mxnet/fixed_size.idx", "another file"),
        ("mxnet/string_keys.idx", "another file"),
    ],
)
def test_a_foreign_index_is_named(index, message):
    with pytest.raises(laymap.FormatError, match=message):
        recordio.open(SPLIT10, DATA / index)


@pytest.mark.parametrize("mode", EXPECTED["splitter"])
def test_partitions_are_dmlcs(mode):
    paths, index = SPLIT10, DATA / "mxnet/index_variants/reversed.idx"
    if "multi" in mode:
        paths, index = DATA / "mxnet/multi", DATA / "mxnet/multi_concatenated.idx"
    for world, shares in EXPECTED["splitter"][mode].items():
        for rank, share in enumerate(shares):
            if "indexed" in mode:
                assert ids(recordio.open(paths, index).partition(rank, int(world))) == share
            else:
                assert ids(recordio.open_part(paths, rank, int(world))) == share


@pytest.mark.parametrize("name", EXPECTED["damaged"])
def test_damage_is_named_and_repaired(name, tmp_path):
    facts = EXPECTED["damaged"][name]
    position = facts["mxnet_records_read"]
    offset = [*recordio.open(SPLIT10).offsets, SPLIT10.stat().st_size][position]
    place = rf"{re.escape(name)}: record {position} at byte {offset}:"
    for mmap in (True, False):
        with pytest.raises(laymap.FormatError, match=place):
            recordio.open(DATA / name, mmap=mmap)
    assert re.search(place, laymap.check(DATA / name)[0])
    recordio.repair(DATA / name, tmp_path / "new.rec")
    repaired, original = recordio.open(tmp_path / "new.rec"), recordio.open(SPLIT10)
    assert repaired.keys.tolist() == facts["recoverable_positions"]
    assert payloads_of(repaired) == payloads_of(original.batch(facts["recoverable_positions"]))
    assert laymap.check(tmp_path / "new.rec") == []


def test_pack_and_index_reproduce_im2rec(tmp_path):
    original = DATA / "mxnet/im2rec.rec"
    recordio.extract(recordio.open(original), tmp_path / "images")
    recordio.pack(tmp_path / "images/labels.lst", tmp_path / "again.rec")
    assert (tmp_path / "again.rec").read_bytes() == original.read_bytes()
    recordio.write_index(original, tmp_path / "again.idx")
    assert (tmp_path / "again.idx").read_bytes() == original.with_suffix(".idx").read_bytes()
