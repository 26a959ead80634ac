import gzip
import hashlib
import json
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import laymap
from laymap import FormatError
from laymap.formats import jsonl
from laymap.storage import prefetch
from tests.support import expected, peer, reference

BOM = b"\xef\xbb\xbf"


def saved(folder, content, name="a.jsonl"):
    (folder / name).write_bytes(content)
    return folder / name


@pytest.mark.parametrize("mmap", [True, False])
def test_reference_files(mmap):
    answers = expected("containers/expected.json")["files"]
    names = [name for name in answers if name.startswith("lines/") or name.endswith(".jsonl")]
    assert len(names) > 10
    for name in names:
        path, answer = reference(f"containers/{name}"), answers[name]
        if "offsets" in answer:
            assert jsonl.open(path.with_suffix("")).offsets.tolist() == answer["offsets"][:-1]
            continue
        if "refuse" in answer:
            causes = ("array", "gzip", "several lines", "UTF-16")
            (cause,) = (cause for cause in causes if cause in answer["refuse"])
            pytest.raises(FormatError, jsonl.open, path, mmap=mmap).match(f": .*{cause}")
            continue
        lines = jsonl.open(path, text=path.suffix == ".txt", mmap=mmap)
        assert [bytes(line).decode() for line in lines] == [r["text"] for r in answer["records"]]
        assert hashlib.sha256(b"".join(map(bytes, lines))).hexdigest() == answer["sha256"]
        assert len(jsonl.open(path, text=True, mmap=mmap)) == answer["line_count"]
        for position, record in enumerate(answer["records"]):
            if "python" in record:
                assert ascii(jsonl.open_values(path, mmap=mmap)[position]) == record["python"]
            elif "json_error" in record:
                pytest.raises(FormatError, jsonl.open_values(path).__getitem__, position)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    pieces=st.lists(st.sampled_from([b"\n", b"\r\n", b"\r", b" ", b"\t", b"7", b"\xc2\x85", BOM])),
    window=st.integers(1, 30),
)
def test_lines_are_cut_the_same_wherever_a_block_ends(tmp_path, monkeypatch, pieces, window):
    monkeypatch.setattr(prefetch, "WINDOW_BYTES", window)
    content = b"".join([b"0\n", *pieces])
    path = saved(tmp_path, content)
    lines = [line.removesuffix(b"\r") for line in content.removesuffix(b"\n").split(b"\n")]
    assert list(map(bytes, jsonl.open(path, text=True))) == lines
    values = [line.removeprefix(BOM) for line in lines]
    assert list(map(bytes, jsonl.open(path))) == list(filter(bytes.strip, values))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"a": 1},', "it is not JSON: Extra data at column 9"),
        (b'"gr\xf6\xdfe"', "it is not UTF-8"),
        pytest.param(b"[" * 100_000, "Python cannot parse it", id="deep"),
        pytest.param(b"9" * 5000, "Python cannot parse it", id="long"),
    ],
)
def test_a_bad_line_fails_alone_and_gives_its_physical_line(tmp_path, line, message):
    path = saved(tmp_path, b"\n1\r\n \n%s\n2\n" % line)
    values = jsonl.open_values(path)
    assert values.batch([0, 2]) == [1, 2]
    pytest.raises(FormatError, values.batch, [0, 1] * 20).match(f"record 1 on line 4: {message}")
    (problem,) = laymap.check(path)
    assert f"a.jsonl: record 1 on line 4: {message}" in problem


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps([{"a": 1}] * 20_000).encode(), "one JSON array"),
        (json.dumps([{"a": 1}] * 20_000, indent=1).encode(), "one JSON array"),
        (b'[{"a": 1},\n{"a": 2}]\n', "one JSON array"),
        (json.dumps({"a": ["b"] * 20_000}, indent=1).encode(), "span several lines"),
        ('{"a": 1}\n'.encode("utf-16-le"), "UTF-16"),
        (gzip.compress(b"1\n"), "gzip.*gunzip"),
    ],
    ids=range(6),
)
def test_other_forms_are_named(tmp_path, content, message):
    pytest.raises(FormatError, jsonl.open, saved(tmp_path, content)).match(message)


def test_lines_that_are_arrays_are_no_single_array(tmp_path):
    assert list(jsonl.open_values(saved(tmp_path, b"[1]\n[2]"))) == [[1], [2]]
    assert list(jsonl.open_values(saved(tmp_path, b'[{"role": 1}]\n'))) == [[{"role": 1}]]
    pytest.raises(FormatError, jsonl.open, saved(tmp_path, b"[1]\n", "a.json")).match("array")


def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(prefetch, "WINDOW_BYTES", 16)
    monkeypatch.setattr(jsonl, "MAX_LINE_BYTES", 100)
    path = saved(tmp_path, b"1\n" + b"2" * 200)
    pytest.raises(laymap.LimitError, jsonl.open, path).match("line 2 is longer than 100 bytes")


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files")
def test_past_4_gib(tmp_path):
    with open(saved(tmp_path, b"1\n"), "r+b") as file:
        for number in range(1, 1026):
            file.seek(number << 22)
            file.write(b"\n")
        file.write(b'{"last": true}')
    values = jsonl.open_values(file.name)
    assert (len(values), values[-1]) == (1027, {"last": True}) and values.offsets[-1] > 1 << 32


@pytest.mark.peers
def test_values_equal_pyarrows_and_load_in_spawned_workers(tmp_path):
    rows = ({"id": n, "text": f"\u2028{n}\n", "ids": [n] * (n % 3)} for n in range(70_000))
    text = "".join(json.dumps(row, ensure_ascii=False) + "\r\n" for row in rows)
    values = jsonl.open_values(path := saved(tmp_path, text.encode()))
    assert list(values) == peer("pyarrow.json").read_json(path).to_pylist()
    options = {"shuffle": False, "num_workers": 1, "multiprocessing_context": "spawn"}
    (batch,) = peer("laymap.integrations.torch").Loader(values[1:3], 2, **options)
    assert batch["id"].tolist() == [1, 2] and batch["ids"].padded().tolist() == [[1, 0], [2, 2]]
