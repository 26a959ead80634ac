"""Against the files and the readers of kaldi-native-io, which is Kaldi's own table code."""

import hashlib
import json

import numpy as np
import pytest

import laymap
from benchmarks.training import loopback
from laymap.formats import kaldi
from tests.formats.kaldi.files import binary, matrix, write
from tests.support import expected, missing, peer, reference

ANSWERS = {
    name: answer
    for name, answer in expected("containers/expected.json")["files"].items()
    if name.endswith((".ark", ".scp"))
}


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("name", ANSWERS)
def test_reference_files(name, mmap):
    path, answer = reference(f"containers/{name}"), ANSWERS[name]
    if "refuse" in answer:
        pytest.raises(laymap.FormatError, kaldi.open, path, mmap=mmap).match("command|cut short")
        return
    for own in filter(lambda own: own.exists(), {path, path.with_suffix(".scp")}):
        table = laymap.open(own, mmap=mmap)
        assert len(table) == answer["count"]
        for position, (item, record) in enumerate(zip(table, answer["records"], strict=True)):
            assert table.keys[position] == record["key"]
            assert (item.dtype.name, list(item.shape)) == (record["dtype"], record["shape"])
            assert hashlib.sha256(item.tobytes()).hexdigest() == record["sha256"]
            assert table.lengths[position] == len(item)
            assert table.rates[position] == record.get("rate", 0)


def test_reference_segments():
    folder = reference("containers/kaldi")
    mono = kaldi.open(folder / "wave.ark").by_key("mono")
    table = kaldi.open(folder / "wave.scp", segments=folder / "segments")
    ranges = expected("containers/expected.json")["files"]["kaldi/segments"]["sample_ranges"]
    assert table.keys.tolist() == list(ranges)
    assert [item.tolist() for item in table] == [mono[a:b].tolist() for a, b in ranges.values()]


def generated(count, dtype=np.float32):
    chance = np.random.default_rng(0)
    for _ in range(count):
        scales = 10.0 ** chance.integers(-6, 6) * chance.uniform(0.1, 1, chance.integers(1, 40))
        yield (chance.normal(1, 2, (chance.integers(1, 300), len(scales))) * scales).astype(dtype)


def assert_equal_bits(path, reader, convert=np.array):
    theirs = [(key, convert(value)) for key, value in reader(f"{path.suffix[1:]}:{path}")]
    ours = kaldi.open(path)
    assert ours.keys.tolist() == [key for key, _ in theirs] != []
    for item, (key, value) in zip(ours, theirs, strict=True):
        assert (item.shape, item.tobytes()) == (value.shape, value.tobytes()), key


@pytest.mark.peers
@pytest.mark.parametrize("method", range(1, 8))
def test_compressed_matrices_and_their_ranges_bit_for_bit(tmp_path, method):
    upstream = peer("kaldi_native_io")
    ark, scp = tmp_path / "a.ark", tmp_path / "a.scp"
    with upstream.CompressedMatrixWriter(f"ark,scp:{ark},{scp}") as out:
        for number, values in enumerate(generated(100)):
            out.write(f"u{number}", values, upstream.CompressionMethod(method))
    assert_equal_bits(ark, upstream.SequentialFloatMatrixReader)
    shapes = (values.shape for values in generated(100))
    pairs = zip(scp.read_text().splitlines(), shapes, strict=True)
    scp.write_text("".join(f"{at}[{r // 2}:{r + 1},{c // 3}:{c - 1}]\n" for at, (r, c) in pairs))
    assert_equal_bits(scp, upstream.SequentialFloatMatrixReader)


@pytest.mark.peers
def test_an_empty_compressed_matrix_leaves_the_next_key_whole(tmp_path):
    upstream = peer("kaldi_native_io")
    with upstream.CompressedMatrixWriter(f"ark:{tmp_path}/a.ark") as out:
        for key, values in {"empty": matrix(0, 0), "next": matrix(9)}.items():
            out.write(key, values, upstream.CompressionMethod(1))
    table = kaldi.open(tmp_path / "a.ark")
    assert table.keys.tolist() == ["empty", "next"] and table[0].shape == (0, 0)


@pytest.mark.peers
@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *((name, mode) for name in ("FloatMatrix", "FloatVector", "Int32Vector") for mode in "bt"),
        *((name, "b") for name in ("DoubleMatrix", "DoubleVector")),
    ],
)
def test_plain_and_text_objects(tmp_path, name, mode):
    upstream, dtype = peer("kaldi_native_io"), {"F": "f4", "D": "f8", "I": "i4"}[name[0]]
    ark, scp = tmp_path / "a.ark", tmp_path / "a.scp"
    with getattr(upstream, f"{name}Writer")(f"ark,{mode},scp:{ark},{scp}") as out:
        for number, values in enumerate(generated(30, dtype)):
            out.write(f"u{number}", values if "Matrix" in name else values[:, 0].copy())
    for path in (ark, scp):
        reader = getattr(upstream, f"Sequential{name}Reader")
        assert_equal_bits(path, reader, lambda value: np.array(value, dtype))


@pytest.mark.peers
def test_real_wav_files(tmp_path):
    files = sorted(reference("/usr/share/pocketsphinx/test/data").glob("*/*.wav"))
    (tmp_path / "wav.scp").write_text("".join(f"{file.stem} {file}\n" for file in files))
    reader = peer("kaldi_native_io").SequentialWaveReader
    assert_equal_bits(tmp_path / "wav.scp", reader, lambda wave: wave.data.numpy().T.astype("i2"))


@pytest.mark.peers
def test_more_than_65535_utterances(tmp_path):
    ark = write(tmp_path / "a.ark", {f"u{n}": binary(matrix(1, first=n)) for n in range(70_000)})
    assert_equal_bits(ark.with_suffix(".scp"), peer("kaldi_native_io").SequentialFloatMatrixReader)


@pytest.mark.peers
def test_spawned_workers_pack_even_a_batch_of_equal_lengths(tmp_path):
    loading = peer("laymap.integrations.torch")
    ark = write(tmp_path / "a.ark", {f"u{n}": binary(matrix(max(n, 2))) for n in range(1, 5)})
    options = {"shuffle": False, "num_workers": 1, "multiprocessing_context": "spawn"}
    even, uneven = loading.Loader(kaldi.open(ark.with_suffix(".scp")), 2, **options)
    assert even.padded().tolist() == [matrix(2).tolist()] * 2 and uneven.lengths.tolist() == [3, 4]


ON_A_LOCAL_CLUSTER = """
import json, sys
import ray
from laymap.formats import jsonl
from laymap.integrations.ray import read

ray.init("local", num_cpus=1, include_dashboard=False, _node_ip_address="127.0.0.1")
matrices = read(sys.argv[1], override_num_blocks=2).take_all()
texts = read(jsonl.open_values(sys.argv[2]), override_num_blocks=2).take_all()
ray.shutdown()
found = [(row["position"], row["data"].tolist()) for row in matrices]
print(json.dumps([sorted(found), sorted((row["position"], row["text"]) for row in texts)]))
"""


@pytest.mark.peers
def test_ray_reads_a_table_and_its_manifest(tmp_path):
    peer("ray.data")
    if not loopback.available():
        missing("a network namespace")
    write(tmp_path / "a.ark", {f"u{n}": binary(matrix(n + 1)) for n in range(4)})
    (tmp_path / "a.jsonl").write_text("".join(f'{{"text": "u{n}"}}\n' for n in range(4)))
    paths = tmp_path / "a.scp", tmp_path / "a.jsonl"
    printed = loopback.python("-c", ON_A_LOCAL_CLUSTER, *paths, timeout=240)
    matrices, texts = json.loads(printed.splitlines()[-1])
    assert matrices == [[n, matrix(n + 1).tolist()] for n in range(4)]
    assert texts == [[n, f"u{n}"] for n in range(4)]
