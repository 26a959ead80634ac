import errno
import gzip
import os
import threading

import numpy as np
import pytest

import laymap
from laymap.storage import Source, atomic_write, atomic_write_folder, open_folder, scratch
from laymap.storage.memory import available_memory
from tests.conformance.samples.own_layout import Embeddings, build
from tests.formats.recordio.files import numbered, payloads_of, write


def refuse_mapping(monkeypatch, code):
    def memmap(*_, **__):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("mmap.mmap", memmap)


def test_a_mount_that_cannot_map_is_read(tmp_path, monkeypatch):
    refuse_mapping(monkeypatch, errno.ENODEV)
    own = laymap.open(build(tmp_path, "<"), layout=Embeddings)
    records = laymap.open(write(tmp_path / "a.rec", numbered(3)))
    assert not own.mapped and own.words == ("to", "be")
    assert not records.mapped and payloads_of(records) == numbered(3)


@pytest.mark.parametrize("code", [errno.ENOMEM, errno.EMFILE])
def test_lack_of_memory_or_descriptors_is_no_silent_load(tmp_path, monkeypatch, code):
    refuse_mapping(monkeypatch, code)
    with pytest.raises(laymap.LimitError, match="cannot map"):
        laymap.open(build(tmp_path, "<"), layout=Embeddings)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_detected_and_read_once(tmp_path):
    content = write(tmp_path / "a.rec", numbered(30)).read_bytes()
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[content]).start()
    records = laymap.open(tmp_path / "pipe")
    assert not records.mapped and payloads_of(records) == numbered(30)
    with pytest.raises(laymap.LaymapError, match="pipe"):
        records.__reduce__()


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")
def test_ten_thousand_openings_leak_nothing(tmp_path):
    own, records = build(tmp_path, "<"), write(tmp_path / "a.rec", numbered(3))
    before = len(os.listdir("/proc/self/fd"))
    for number in range(10_000):
        with laymap.open(own, layout=Embeddings) if number % 10 else laymap.open(records):
            pass
    assert len(os.listdir("/proc/self/fd")) <= before
    with open("/proc/self/maps") as maps:
        assert str(tmp_path) not in maps.read()


@pytest.mark.parametrize("swap", ["link", "folder"])
def test_a_folder_swapped_under_readers_never_mixes_versions(tmp_path, swap):
    def fill(folder, version):
        for name in "abc":
            with atomic_write(os.path.join(folder, name)) as file:
                file.write(b"%d" % version)

    def keep_swapping():
        for version in range(1, 60):
            if swap == "folder":
                with atomic_write_folder(tmp_path / "model", "abc") as staging:
                    fill(staging, version)
            else:
                (tmp_path / str(version)).mkdir()
                fill(tmp_path / str(version), version)
                (tmp_path / "next").symlink_to(str(version))
                (tmp_path / "next").replace(tmp_path / "model")

    def keep_reading():
        while writer.is_alive():
            _, sources = open_folder(tmp_path / "model", "abc")
            seen.append([sources[name].read(0, 9) if name in sources else None for name in "abc"])

    (tmp_path / "0").mkdir()
    fill(tmp_path / "0", 0)
    (tmp_path / "model").symlink_to("0")
    seen, writer = [], threading.Thread(target=keep_swapping)
    readers = [threading.Thread(target=keep_reading) for _ in range(4)]
    for thread in (writer, *readers):
        thread.start()
    for thread in (writer, *readers):
        thread.join()
    assert len({a for a, _, _ in seen}) > 1 and all(a == b == c is not None for a, b, c in seen)


def test_gzip_is_unpacked_within_a_limit(monkeypatch):
    packed = gzip.compress(bytes(3_000_000))
    assert not np.any(scratch.decompressed(Source.from_bytes(packed, "a.gz")).data)
    pytest.raises(
        laymap.TruncatedError, scratch.decompressed, Source.from_bytes(packed[:-9], "a.gz")
    )
    monkeypatch.setattr(scratch, "GZIP_ALLOWANCE", 0)
    pytest.raises(laymap.LimitError, scratch.decompressed, Source.from_bytes(packed, "a.gz"))


@pytest.mark.parametrize(
    ("files", "room"),
    [
        ({}, 8000 * 1024),
        (
            {
                "proc/self/cgroup": "0::/a/b",
                "sys/fs/cgroup/a/b/memory.max": "max",
                "sys/fs/cgroup/a/b/memory.stat": "anon 1",
                "sys/fs/cgroup/a/memory.max": "5000",
                "sys/fs/cgroup/a/memory.stat": "anon 1000\nfile 7",
            },
            4000,
        ),
        (
            {
                "proc/self/cgroup": "4:memory:/docker/x",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": "900",
                "sys/fs/cgroup/memory/memory.stat": "total_rss 100",
            },
            800,
        ),
    ],
)
def test_the_containers_limit_counts_not_the_hosts(tmp_path, files, room):
    assert available_memory(tmp_path) == 0
    for name, content in {"proc/meminfo": "MemAvailable: 8000 kB", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert available_memory(tmp_path) == room
