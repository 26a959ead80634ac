"""What is fetched from the disk, counted in bytes, hints and waits rather than in time."""

import itertools
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import laymap
from laymap.bench.samples import write_records
from laymap.formats import recordio, safetensors
from laymap.integrations import mxnet
from laymap.storage import pagecache, prefetch, prefetcher, preloader, threads
from tests.formats.recordio.files import write_faces
from tests.support import let_settle

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
COUNT = 12_000


def bytes_read():
    with open("/proc/self/io") as file:
        return next(int(line.split()[1]) for line in file if line.startswith("read_bytes"))


def evict(path):
    pagecache.evict(path)
    with open(path, "rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        before = bytes_read()
        file.read(1)
    if bytes_read() == before:
        pytest.skip("this file system cannot evict pages or does not count reads")


def fetched_by(work):
    before = bytes_read()
    work()
    for thread in threading.enumerate():
        if thread.name == "laymap":
            thread.join()
    return bytes_read() - before


@pytest.fixture(autouse=True)
def own_claims(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


@pytest.fixture
def path(tmp_path):
    write_records(tmp_path / "a.rec", COUNT, 2000, 6000)
    let_settle()
    return tmp_path / "a.rec"


@pytest.fixture
def hints(monkeypatch):
    given, advise = [], os.posix_fadvise

    def note(*arguments):
        given.extend([arguments] * (arguments[3] == os.POSIX_FADV_WILLNEED))
        advise(*arguments)

    monkeypatch.setattr(os, "posix_fadvise", note)
    return given


def batches(count):
    return np.random.default_rng(0).permutation(COUNT)[: count * 100].reshape(count, 100)


def read_ahead_bytes(path):
    """What one probe that misses may bring in."""
    evict(path)
    return fetched_by(lambda: np.memmap(path, mode="r")[20_000_000])


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("method", ["batch", "gather", "padded", "one by one", "read_idx"])
def test_cold_reads_fetch_little_more_than_their_records(path, method, mmap):
    allowance = 6 * read_ahead_bytes(path)
    records = recordio.open(path, mmap=mmap)
    read = {
        "one by one": lambda at: [records[n] for n in at],
        "read_idx": lambda at: map(layer.read_idx, at.tolist()),
    }.get(method) or getattr(records, method)
    layer = mxnet.MXIndexedRecordIO(path.with_suffix(".idx"), path, "r")
    evict(path)
    fetched = fetched_by(lambda: [bytes(part) for at in batches(4) for part in read(at)])
    assert 400 * 4000 < fetched < 400 * 9000 + allowance


def test_warm_data_and_runs_in_order_get_no_hints(path, hints):
    path.read_bytes()
    records = recordio.open(path)
    for positions in batches(50):
        records.batch(positions)
    assert len(hints) < 2000  # None, unless the thread blocked by chance during a probe.
    del records
    evict(path)
    hints.clear()
    records = recordio.open(path)
    assert sum(len(records[n]) for n in range(COUNT)) and len(hints) < 20


def test_hints_resume_when_warm_data_is_evicted(path, hints):
    records = recordio.open(path, mmap=False)
    for positions in batches(20):
        records.batch(positions)
    evict(path)
    hints.clear()
    for positions in batches(4):
        records.batch(positions)
    assert len(hints) >= 200


def test_batches_hints_ahead_of_the_caller(path, hints):
    records = recordio.open(path)
    evict(path)
    ahead = records.batches(batches(30))
    fetched_by(lambda: next(ahead))
    assert 400 <= len(hints) <= 1000


@pytest.fixture
def passes(monkeypatch):
    """The size of each preload, which starts as soon as enough records were cold."""
    sizes = []
    monkeypatch.setattr(preloader, "_AFTER_SECONDS_PER_BYTE", 0)
    monkeypatch.setattr(preloader, "_AFTER_RECORDS", (1, 1))
    monkeypatch.setattr(prefetch, "load", lambda ranges, room, **_: sizes.append(room))
    return sizes


def cold_batch(records):
    evict(records.paths[0])
    fetched_by(
        lambda: records.batch(np.random.default_rng(len(records)).permutation(len(records))[:50])
    )
    return records


def test_only_a_set_that_covers_its_range_is_preloaded(path, passes):
    cold_batch(recordio.open(path)[::40])
    assert passes == []
    cold_batch(recordio.open(path)[: COUNT // 2])
    assert passes == [recordio.open(path).offsets[COUNT // 2]]


def test_sets_share_one_pass_and_one_budget_while_they_are_open(path, passes, monkeypatch):
    monkeypatch.setattr(preloader, "available_memory", lambda: path.stat().st_size)
    first = cold_batch(recordio.open(path)[: COUNT // 2])
    cold_batch(recordio.open(path)[: COUNT // 2])
    cold_batch(recordio.open(path)[COUNT // 2 :])
    assert len(passes) == 1
    first.close()
    cold_batch(recordio.open(path)[COUNT // 2 :])
    assert len(passes) == 2


def test_another_process_sees_the_claim(tmp_path):
    code = "from laymap.storage import preloader; print(preloader._claim('key', 1) is not None)"

    def can_claim():
        environment = os.environ | {"TMPDIR": str(tmp_path)}
        return (
            subprocess.check_output([sys.executable, "-c", code], env=environment).strip()
            == b"True"
        )

    with preloader._claim("key", 1):
        assert not can_claim()
    assert can_claim()


@pytest.fixture
def model(tmp_path):
    arrays = {name: np.ones((5000, 1000), np.float32) for name in "ab"}
    safetensors.save(tmp_path / "model.safetensors", arrays)
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("what", ["all", "one view", "in the background"])
def test_prefetch_fetches_what_it_is_given(model, what):
    evict(model)
    arrays = safetensors.open(model)
    data = arrays["b"] if what == "one view" else arrays
    fetched = fetched_by(lambda: laymap.prefetch(data, wait=what != "in the background"))
    assert 18e6 < fetched < (28e6 if what == "one view" else 41e6)
    assert fetched_by(arrays["b"].sum) == 0


def test_prefetch_stops_at_what_memory_holds(model, monkeypatch):
    monkeypatch.setattr(prefetch, "available_memory", lambda: 10_000_000)
    evict(model)
    assert 5e6 < fetched_by(lambda: laymap.prefetch(safetensors.open(model))) < 20e6
    pytest.raises(TypeError, laymap.prefetch, str(model))


@pytest.mark.parametrize("axis", [0, 1])
def test_selected_rows_are_hinted(model, hints, axis):
    evict(model)
    array = safetensors.open(model)["b"].reshape((5000, 1000) if axis == 0 else (2, 2500, 1000))
    ids = np.arange(100, 2500, 100)
    prefetch.prefetch_rows(array, ids, axis)
    start = safetensors.open(model).entries["b"].offset
    rows = [*ids, *(ids + 2500 if axis else ())]
    assert [hint[1:3] for hint in hints] == [(start + 4000 * row, 4000) for row in rows]
    array.take(ids, axis)
    hints.clear()
    prefetch.prefetch_rows(array, ids, axis)
    assert not hints


def test_opening_a_face_set_reads_a_bounded_number_of_records(tmp_path):
    path = write_faces(tmp_path, [10] * 500, body=bytes(10_000))
    recordio.open_images(path)
    evict(path)
    assert fetched_by(lambda: len(recordio.open_images(path))) < 500_000


def test_all_works_without_the_linux_calls(tmp_path, monkeypatch):
    for name in ("posix_fadvise", "pread", "preadv", "O_TMPFILE"):
        monkeypatch.delattr(os, name)
    write_records(tmp_path / "a.rec", COUNT, 5, 9)
    for mmap in (True, False):
        records = recordio.open(tmp_path / "a.rec", mmap=mmap)
        laymap.prefetch(records)
        assert all(5 <= len(record) <= 9 for record in records.batch(batches(1)[0]))
    assert sorted(os.listdir(tmp_path)) == ["a.idx", "a.rec"]


@pytest.fixture
def no_lag(monkeypatch):
    """As if each step of the loop outlasted the disk: background work ends before the next step."""
    populated, populate = [], pagecache.populate_each
    monkeypatch.setattr(threads, "start", lambda work, *arguments: work(*arguments))
    monkeypatch.setattr(prefetcher.Prefetcher, "_probe", lambda *_: True)
    monkeypatch.setattr(prefetcher, "count_waits", lambda: 0)
    monkeypatch.setattr(
        pagecache, "populate_each", lambda *given: populated.append(populate(*given))
    )
    return populated


def test_a_loop_that_hides_the_disk_gets_page_tables_and_no_preload(path, passes, no_lag):
    records = recordio.open(path)
    found = [bytes(item) for batch in records.batches(batches(40)) for item in batch]
    assert len(no_lag) >= 10 and passes == []
    assert found == list(map(bytes, records.batch(batches(40).reshape(-1))))


def test_a_loop_that_waits_starts_the_preloader(path, passes, no_lag, monkeypatch):
    monkeypatch.setattr(prefetcher, "count_waits", itertools.count().__next__)
    records = recordio.open(path)
    assert len(list(records.batches(batches(40)))) == 40
    assert passes == [path.stat().st_size] and not no_lag
