"""What is fetched from the disk, counted in bytes and hints rather than in time."""

import os
import threading

import numpy as np
import pytest

from laymap.bench.samples import write_records
from laymap.formats import recordio
from laymap.storage import readahead
from tests.formats.recordio.files import write_faces

pytestmark = pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="needs Linux")
COUNT = 12_000


def bytes_read():
    with open("/proc/self/io") as file:
        return next(int(line.split()[1]) for line in file if line.startswith("read_bytes"))


def evict(path):
    with open(path, "rb", buffering=0) as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        before = bytes_read()
        file.read(1)
    if bytes_read() == before:
        pytest.skip("this file system cannot evict pages or does not count reads")


@pytest.fixture
def path(tmp_path):
    write_records(tmp_path / "a.rec", COUNT, 2000, 6000)
    return tmp_path / "a.rec"


@pytest.fixture
def hints(monkeypatch):
    given, advise = [], os.posix_fadvise
    monkeypatch.setattr(os, "posix_fadvise", lambda *hint: given.append(hint) or advise(*hint))
    return given


def batches(count):
    return np.random.default_rng(0).permutation(COUNT)[: count * 100].reshape(count, 100)


@pytest.mark.parametrize("method", ["batch", "gather", "__getitems__"])
def test_a_cold_batch_fetches_little_more_than_its_records(path, method):
    recordio.open(path)
    evict(path)
    before, records = bytes_read(), recordio.open(path)
    for positions in batches(4):
        for part in getattr(records, method)(positions):
            bytes(part)
    assert bytes_read() - before < 400 * 12_000


def test_hints_stop_when_the_data_is_warm_and_skip_sequential_runs(path, hints):
    records = recordio.open(path)
    records.batch(range(500))
    assert not hints
    records = recordio.open(path)
    for positions in batches(50):
        records.batch(positions)
    assert 100 <= len(hints) <= 2000


def test_batches_hints_ahead_of_the_caller(path, hints):
    evict(path)
    hints.clear()
    ahead = recordio.open(path).batches(batches(10))
    next(ahead), next(ahead)
    for thread in threading.enumerate():
        if thread.name == "laymap":
            thread.join()
    assert len(hints) == 400


@pytest.mark.parametrize(("memory", "preloads"), [(1 << 40, 1), (1 << 20, 0)])
def test_a_cold_epoch_preloads_only_what_fits_in_memory(path, monkeypatch, memory, preloads):
    started, preload = [], readahead._preload
    monkeypatch.setattr(threading.Thread, "start", threading.Thread.run)
    monkeypatch.setattr(readahead, "_PRELOAD_AFTER_SECONDS_PER_BYTE", 0)
    monkeypatch.setattr(readahead, "available_memory", lambda: memory)
    monkeypatch.setattr(readahead, "_preload", lambda *given: started.append(preload(*given)))
    evict(path)
    assert sum(map(len, recordio.open(path).batches(batches(60)))) == 6000
    assert len(started) == preloads


def test_opening_a_face_set_reads_a_bounded_number_of_records(tmp_path):
    path = write_faces(tmp_path, [10] * 500, body=bytes(10_000))
    recordio.open_images(path)
    evict(path)
    before = bytes_read()
    assert len(recordio.open_images(path)) == 5000
    assert bytes_read() - before < 500_000


def test_all_works_without_the_linux_calls(tmp_path, monkeypatch):
    for name in ("posix_fadvise", "pread", "O_TMPFILE"):
        monkeypatch.delattr(os, name)
    write_records(tmp_path / "a.rec", COUNT, 5, 9)
    for mmap in (True, False):
        records = recordio.open(tmp_path / "a.rec", mmap=mmap)
        assert all(5 <= len(record) <= 9 for record in records.batch(batches(1)[0]))
    assert sorted(os.listdir(tmp_path)) == ["a.idx", "a.rec"]
