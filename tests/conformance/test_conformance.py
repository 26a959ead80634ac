"""The rules that every format keeps."""

import gc
import json
import mmap
import multiprocessing
import os
import pickle
import random
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import laymap
from laymap.records import RecordSet
from laymap.storage.mapping import address_of
from tests.conformance.catalogue import SAMPLES, plain


@pytest.fixture(params=SAMPLES)
def sample(request):
    return SAMPLES[request.param]


@pytest.fixture
def path(sample, tmp_path):
    return sample.build(tmp_path, "<")


@pytest.fixture(scope="module")
def spawned():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


def read(sample, path, **options):
    return plain(sample.values(sample.open(path, **options)))


def values_in_worker(name, opened):
    return plain(SAMPLES[name].values(opened))


def files_of(sample, path):
    return sorted({Path(row.file) for row in laymap.byte_map(sample.open(path))})


def root_of(view):
    while isinstance(view.base, np.ndarray):
        view = view.base
    return view


def test_stored_arrays_are_read_only_views_of_one_mapping_per_file(sample, tmp_path):
    for order in sample.orders:
        opened = sample.open(sample.build(tmp_path, order))
        roots = {}
        for view in sample.views(opened):
            root = root_of(view)
            assert type(view) is (sample.view_type or np.memmap)
            is_joined = isinstance(opened, RecordSet) and len(opened.paths) > 1
            assert isinstance(root.base, mmap.mmap) and isinstance(root, np.memmap) != is_joined
            assert np.shares_memory(view, root) and not view.flags.writeable
            assert roots.setdefault(getattr(root, "filename", None), root) is root
        assert opened.mapped


def test_both_paths_and_both_byte_orders_agree(sample, path, tmp_path):
    expected = read(sample, path)
    for order in sample.orders:
        path = sample.build(tmp_path, order)
        assert read(sample, path) == read(sample, path, mmap=False) == expected


def test_the_read_path_maps_nothing_and_gives_native_order(sample, tmp_path):
    opened = sample.open(sample.build(tmp_path, sample.orders[-1]), mmap=False)
    assert not opened.mapped
    assert not any(row.view for row in laymap.byte_map(opened))
    for view in sample.views(opened):
        assert view.dtype.isnative and not view.flags.writeable
        assert not isinstance(root_of(view).base, mmap.mmap)


def test_a_cut_file_is_refused_or_read_as_the_shorter_valid_file(sample, path):
    whole = read(sample, path)
    refused = 0
    for file in files_of(sample, path):
        content = file.read_bytes()
        for size in range(len(content)):
            file.write_bytes(content[:size])
            try:
                cut = read(sample, path, mmap=size % 2 == 0)
            except laymap.FormatError as error:
                assert error.path
                refused += 1
            else:
                assert cut == whole or sample.is_valid_cut(whole, cut), (file.name, size)
        file.write_bytes(content)
    assert refused


def test_a_mutated_file_gives_a_result_or_our_own_error(sample, path):
    chance = random.Random(0)
    outcomes = set()
    for file in files_of(sample, path):
        content = file.read_bytes()
        for _ in range(150):
            start = chance.randrange(len(content))
            patch = chance.choice(
                [b"\0", b"\xff" * 4, b"\x7f", b"-", b"9", b"\n", chance.randbytes(2)]
            )
            file.write_bytes(content[:start] + patch + content[start + len(patch) :])
            try:
                read(sample, path)
                outcomes.add("read")
            except laymap.LaymapError:
                outcomes.add("refused")
            if sample.detected:
                laymap.check(path)
        file.write_bytes(content)
    assert ("refused" in outcomes) == sample.has_structure


def test_pickles_are_small_and_work_under_spawn(sample, path, spawned):
    opened = sample.open(path)
    assert len(pickle.dumps(opened)) < 1500
    assert spawned.submit(values_in_worker, sample.name, opened).result() == read(sample, path)


def test_a_pickle_refuses_a_file_that_changed(sample, path):
    for file in files_of(sample, path):
        pickled = pickle.dumps(sample.open(path))
        os.utime(file, ns=(0, file.stat().st_mtime_ns + 10**9))
        with pytest.raises(laymap.LaymapError, match="changed"):
            pickle.loads(pickled)


@pytest.mark.parametrize("mmap", [True, False])
def test_edits_leave_the_file_alone_and_are_not_lost_in_a_pickle(sample, tmp_path, mmap):
    path = sample.build(tmp_path, sample.orders[-1])
    before = {file: file.read_bytes() for file in files_of(sample, path)}
    opened = sample.open(path, mmap=mmap, writable=True)
    assert plain(sample.values(pickle.loads(pickle.dumps(opened)))) == read(sample, path)
    views = sample.views(opened)
    has_content = any(any(view.tobytes()) for view in views)
    for view in views:
        view[...] = np.zeros_like(view)
    assert {file: file.read_bytes() for file in before} == before
    if has_content and (mmap or np.memmap is (sample.view_type or np.memmap)):  # Else: copies.
        with pytest.raises(laymap.LaymapError, match="changed in memory"):
            pickle.dumps(opened)


def test_views_outlive_close(sample, path):
    with sample.open(path) as opened:
        views = sample.views(opened)
        before = plain(views)
    with pytest.raises(laymap.ClosedError):
        sample.values(opened)
    opened.close()
    assert repr(opened)
    del opened
    gc.collect()
    assert plain(views) == before


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")
def test_closing_frees_every_descriptor_without_the_cycle_collector(sample, path):
    read(sample, path)
    gc.collect()
    gc.disable()
    try:
        before = len(os.listdir("/proc/self/fd"))
        with sample.open(path) as opened:
            sample.values(opened)
        assert len(os.listdir("/proc/self/fd")) == before
    finally:
        gc.enable()


def test_the_byte_map_covers_every_byte_and_takes_no_content_for_padding(sample, path):
    ends, unlisted = {}, 0
    for row in laymap.byte_map(sample.open(path)):
        assert row.offset <= ends.get(row.file, 0), row
        ends[row.file] = max(row.offset + row.size, ends.get(row.file, 0))
        if row.field == "(padding)":
            unlisted += len(
                Path(row.file).read_bytes()[row.offset :][: row.size].replace(b"\0", b"")
            )
    assert ends and ends == {file: os.path.getsize(file) for file in ends}
    assert unlisted <= sample.unlisted_bytes


def test_the_byte_map_says_where_each_view_lies(sample, path):
    opened = sample.open(path)
    rows = [row for row in laymap.byte_map(opened) if row.view]
    for view in filter(np.size, sample.views(opened)):
        root = root_of(view)
        if getattr(root, "filename", None):  # Joined shards and temporary files have no name.
            offset = address_of(view) - address_of(root)
            own = [row for row in rows if row.file == root.filename]
            assert any(row.offset <= offset < row.offset + row.size for row in own)


@pytest.mark.parametrize(
    "sample", [name for name in SAMPLES if SAMPLES[name].detected], indirect=True
)
def test_detection_info_and_check(sample, path, command):
    assert plain(sample.values(laymap.open(path))) == read(sample, path)
    assert " object at 0x" not in repr(laymap.open(path))
    assert laymap.check(path) == []
    assert command("check", path)[0] == command("info", path)[0] == 0
    assert json.loads(command("info", path, "--json")[1])["byte_map"]
