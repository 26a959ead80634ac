import gzip
import hashlib
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import laymap
from laymap.formats import tfrecord
from laymap.formats.tfrecord import example as examples
from laymap.records import catalog
from laymap.storage import cache
from tests.protobuf import field, frame_head, frames, varint
from tests.support import expected, let_settle, peer, reference

both_paths = pytest.mark.parametrize("mmap", [True, False], ids=["mapped", "read"])


@pytest.fixture
def written(tmp_path):
    def write(content, name="a.tfrecord"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return write


def entry(name, *value):
    return field(1, field(1, name), field(2, *value))


def listed(records):
    return [{"length": len(r), "sha256": hashlib.sha256(r).hexdigest()} for r in records]


def comparable(value):
    """A decoded feature or feature list, with floats as their bits."""
    if isinstance(value, dict):
        return {name: comparable(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(comparable, value))
    return value.dtype.name, value.tobytes()


def stated(feature):
    if isinstance(feature, list):
        return list(map(stated, feature))
    if feature["kind"] in ("bytes", None):
        return [("uint8", bytes.fromhex(item)) for item in feature.get("hex", ())]
    dtype = {"float": np.float32, "int64": np.int64}[feature["kind"]]
    return comparable(np.array(feature["values"], dtype))


@both_paths
def test_the_reference_files(mmap):
    files = expected("containers/expected.json")["files"]
    files = {name: facts for name, facts in files.items() if "tfrecord" in name}
    assert len(files) == 13
    for name, facts in files.items():
        path = reference(f"containers/{name}")
        if "refuse" in facts:
            cause = facts["refuse"][:4] if "compressed" in facts["refuse"] else "record 2.*cut"
            with pytest.raises(laymap.FormatError, match=f"{path.name}: .*{cause}"):
                tfrecord.open(path, mmap=mmap)
            continue
        records, items = tfrecord.open(path, mmap=mmap), tfrecord.open_examples(path, mmap=mmap)
        assert len(records) == len(list(items)) == facts["count"]
        assert hashlib.sha256(b"".join(map(bytes, records))).hexdigest() == facts["sha256"]
        for found, item, wanted in zip(listed(records), items, facts["records"], strict=False):
            assert found.items() <= wanted.items()
            parts = [wanted[k] for k in ("features", "context", "feature_lists") if k in wanted]
            if parts:
                features = {key: stated(value) for part in parts for key, value in part.items()}
                assert comparable(item) == features, name
    for name, wanted in expected("recordio/expected.json")["tfrecord"].items():
        assert listed(laymap.open(reference(f"recordio/{name}"), mmap=mmap)) == wanted


@pytest.mark.parametrize("name", ["", "train@3", "train-*", "train-{00000..00002}-of-00003"])
def test_shards_that_tensorflow_wrote(name):
    paths = str(reference("containers/tfrecord/shards") / name)
    assert [e["image/class/label"][0] for e in tfrecord.open_examples(paths)] == [0, 1, 2, 0, 1]
    assert len(laymap.open(paths)) == 5


@both_paths
def test_a_damaged_payload_is_named_when_it_is_read(written, mmap):
    content = bytearray(frames(*[field(1, entry("a", field(1, field(1, "text"))))] * 40))
    size = len(content) // 40
    content[31 * size - 5] ^= 1
    path = written(content)
    for open in (tfrecord.open, tfrecord.open_examples):
        records = open(path, mmap=mmap)
        assert len(records.batch(np.arange(30))) == 30
        for read in (lambda r: r[30], lambda r: r.batch(np.arange(40)), list):
            with pytest.raises(laymap.FormatError, match="checksum") as caught:
                read(records)
            error = caught.value
            assert (error.path, error.field) == (str(path), "record 30")
            assert error.offset == 30 * size + 12
        assert len(list(open(path, mmap=mmap, verify=False))) == 40
    pytest.raises(laymap.FormatError, tfrecord.open(path, mmap=mmap).gather, np.arange(40))
    [problem] = laymap.check(path)
    assert "record 30 at byte" in problem


@pytest.mark.parametrize("place", [0, 7, 8])
def test_a_damaged_length_is_refused_on_opening(written, place):
    content = bytearray(frames(b"zero", b"one!", b"two!"))
    content[20 + place] ^= 1
    with pytest.raises(laymap.FormatError, match=r"record 1.* at byte 20: .*its checksum"):
        tfrecord.open(written(content), verify=False)


def test_every_opener_shares_one_index(written, monkeypatch):
    monkeypatch.setattr(cache, "MIN_WORK_BYTES", 0)
    path = written(frames(b"", b"\n\0"))
    let_settle()
    tfrecord.open(path, verify=False)
    monkeypatch.delattr(catalog, "index_shard")
    assert list(map(bytes, tfrecord.open(path))) == [b"", b"\n\0"]
    assert list(tfrecord.open_examples(path, "a")) == [{}, {}]


@pytest.mark.parametrize("payloads", [[], [b"a"], [np.random.default_rng(0).bytes(99_999)]])
def test_compressed_files_are_named_with_their_tool(written, payloads):
    for compress, words in ((gzip.compress, "gzip.*gunzip"), (zlib.compress, "zlib.*pigz -dz")):
        with pytest.raises(laymap.FormatError, match=rf"a\.tfrecord: it is compressed.*{words}"):
            tfrecord.open(written(compress(frames(*payloads))))


@pytest.mark.parametrize("size", [0x9C78, 0x088B1F], ids=["zlib", "gzip"])
def test_a_length_that_looks_like_a_compression_is_a_length(written, size):
    assert laymap.open(written(frames(bytes(size)), "data")).sizes.tolist() == [size]


@both_paths
def test_records_past_4_gib(written, mmap):
    path = written(frames(b"first") + frame_head(5 << 30))
    with path.open("r+b") as file:
        file.seek((5 << 30) + 4, 2)
        file.write(frames(b"beyond", b"last"))
    records = tfrecord.open(path, mmap=mmap)
    assert records.sizes.tolist() == [5, 5 << 30, 6, 4]
    assert list(map(bytes, records.batch([3, 0, 2]))) == [b"last", b"first", b"beyond"]


@both_paths
def test_more_records_than_one_pass_takes(written, mmap):
    payloads = [b"%d" % number * (number % 97) for number in range(70_000)]
    records = tfrecord.open(written(frames(*payloads)), mmap=mmap)
    assert list(map(bytes, records.batch(np.arange(len(records))))) == payloads


def test_edited_records_say_why_they_fail(written):
    records = tfrecord.open(written(frames(b"abc")), writable=True)
    records[0][0] = 0
    pytest.raises(laymap.FormatError, records.__getitem__, 0).match("verify=False")


def test_features_chooses_what_is_decoded(written):
    broken = entry("broken", field(3, field(1, b"\x80")))
    context = field(1, entry("label", field(3, field(1, b"\7"))), broken)
    path = written(frames(context, context + field(2, entry("steps", field(1)))))
    for names in ("label", ["label", "absent"]):
        items = tfrecord.open_examples(path, names)
        assert [{k: v.tolist() for k, v in item.items()} for item in items] == [{"label": [7]}] * 2
    assert tfrecord.open_examples(path, ["steps"])[1] == {"steps": [[]]}
    pytest.raises(laymap.FormatError, list, tfrecord.open_examples(path)).match("record 0.*varint")


@pytest.mark.parametrize(
    ("payload", "words"),
    [
        (b"\xff\xd8\xff\xe0\0", "protobuf field"),
        (field(3, "another message"), "an Example or a SequenceExample"),
        (field(1, entry("a", field(2, field(1, b"12345")))), "ends inside a value"),
        (field(1, entry("a")) + field(2, entry("a")), "both a context feature and a feature list"),
        (field(1, entry("a", field(1, field(1, "text")))[:-1]), "passes the end"),
    ],
)
def test_what_is_no_example_is_refused(written, payload, words):
    with pytest.raises(laymap.FormatError, match=f"record 1 .*{words}"):
        tfrecord.open_examples(written(frames(b"", payload)))[1]


names = st.sampled_from(["", "a", "\x12", "größe", "n" * 18, "long/" * 30])
integers = st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(0, 300), max_size=20)
floats = st.lists(st.floats(width=32, allow_nan=False), max_size=40)
lists = st.one_of(
    st.lists(st.binary(max_size=200), max_size=3).map(
        lambda items: field(1, *(field(1, item) for item in items))
    ),
    floats.map(lambda values: field(2, field(1, np.array(values, "<f4").tobytes()))),
    floats.map(lambda values: field(2, *(b"\x0d" + struct.pack("<f", v) for v in values))),
    integers.map(lambda values: field(3, field(1, *map(varint, values)))),
    integers.map(lambda values: field(3, *(field(1, value) for value in values))),
)
features = lists | st.lists(lists, max_size=3).map(b"".join)
example_bytes = st.lists(st.builds(entry, names, features), max_size=4).map(lambda e: field(1, *e))


def parse_one(payload, wanted):
    return examples.parse_examples([payload], wanted)[0]


def outcome(parse, payload):
    try:
        return comparable(parse(np.frombuffer(payload, np.uint8), None))
    except laymap.FormatError:
        return "refused"


@given(example_bytes, st.integers(0, 60))
def test_the_fast_path_reads_and_fails_like_the_general_one(payload, place):
    place %= len(payload)
    for byte in (payload[place], 0, 1, 0x0A, 0x12, 0x80, payload[place] ^ 1):
        changed = payload[:place] + bytes([byte]) + payload[place + 1 :]
        assert outcome(parse_one, changed) == outcome(examples._parse_any, changed)


@given(st.lists(example_bytes, max_size=30))
def test_a_batch_decodes_like_its_records_one_by_one(stored):
    payloads = [np.frombuffer(payload, np.uint8) for payload in stored]
    wanted = [examples._parse_any(payload, None) for payload in payloads]
    assert comparable(examples.parse_examples(payloads, None)) == comparable(wanted)


def test_a_cut_integer_does_not_run_into_the_next_record(written):
    runs = [varint(70_000) * 20] * 20
    runs[7] += b"\x80"
    path = written(frames(*(field(1, entry("ids", field(3, field(1, run)))) for run in runs)))
    records = tfrecord.open_examples(path)
    pytest.raises(laymap.FormatError, records.batch, range(20)).match("record 7.*varint")
    assert [item["ids"].tolist() for item in records.batch(range(7))] == [[70_000] * 20] * 7


def from_protobuf(feature):
    kind = feature.WhichOneof("kind")
    if kind in ("bytes_list", None):
        return [np.frombuffer(item, np.uint8) for item in feature.bytes_list.value]
    return np.array(getattr(feature, kind).value, "f4" if kind == "float_list" else "i8")


@pytest.mark.peers
@given(st.lists(example_bytes, min_size=1, max_size=2).map(b"".join))
def test_any_encoding_decodes_as_protobuf_does(payload):
    theirs = peer("tfrecord.example_pb2").Example.FromString(payload).features.feature
    wanted = comparable({name: from_protobuf(feature) for name, feature in theirs.items()})
    assert outcome(parse_one, payload) == wanted


@pytest.mark.peers
@both_paths
def test_files_of_the_tfrecord_package(tmp_path, mmap):
    package, chance, path = peer("tfrecord"), np.random.default_rng(0), str(tmp_path / "a.tfrecord")
    writer = package.TFRecordWriter(path)
    for size in chance.integers(1, 3000, 200).tolist():
        tokens = chance.integers(-(2**63), 2**63, size) >> chance.integers(0, 64, size)
        writer.write(
            {
                "image": (chance.bytes(10 * size), "byte"),
                "audio": (chance.random(size).tolist(), "float"),
                "tokens": (tokens.tolist(), "int"),
            }
        )
    writer.close()
    raw = list(map(bytes, package.reader.tfrecord_iterator(path)))
    assert len(raw) == 200 and list(map(bytes, tfrecord.open(path, mmap=mmap))) == raw
    decoded = package.reader.tfrecord_loader(path, None)
    for ours, theirs in zip(tfrecord.open_examples(path, mmap=mmap), decoded, strict=True):
        theirs["image"] = [np.frombuffer(theirs["image"], np.uint8)]
        assert comparable(ours) == comparable(theirs)


@pytest.mark.peers
def test_examples_under_the_loader_with_spawned_workers():
    peer("torch")
    from laymap.integrations.torch import Loader

    items = tfrecord.open_examples(reference("containers/tfrecord/shards"))
    loader = Loader(
        items,
        batch_size=5,
        num_workers=1,
        multiprocessing_context="spawn",
        ragged=["image/object/bbox/xmin"],
    )
    [batch] = loader
    assert sorted(batch["image/class/label"][:, 0].tolist()) == [0, 0, 1, 1, 2]
    assert batch["image/object/bbox/xmin"].data.tolist() == [0.25] * 4
    assert len(batch["image/encoded"][0]) == 5
