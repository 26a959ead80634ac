"""Positions, keys, paths and layouts at the edges of what a record set takes."""

import copy
import multiprocessing
import os
import pickle
import struct
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import laymap
from laymap.formats import recordio
from laymap.layout import (
    Field,
    Framing,
    Layout,
    array,
    call,
    declare,
    given,
    layout,
    padding,
    raw,
    resolve_at,
    u8,
    u32,
)
from laymap.layout.identity import identity_of
from laymap.records import Container, Entries, frame_runs, open_set
from laymap.storage.lazy import cached_property
from tests.formats.recordio.files import numbered, write
from tests.support import let_settle

UNIT = 1


@pytest.fixture
def records(tmp_path):
    write(tmp_path / "a.rec", numbered(100))
    return recordio.open(tmp_path / "a.rec")


def test_a_recursive_glob_gives_each_file_once(records, tmp_path):
    assert len(recordio.open(f"{tmp_path}/**")) == 100


@pytest.mark.parametrize("name", ["lost.rec", "*.rec"])
def test_a_dangling_link_is_a_missing_file(tmp_path, name):
    (tmp_path / "lost.rec").symlink_to("nowhere")
    with pytest.raises(FileNotFoundError):
        recordio.open(tmp_path / name)


def test_detection_keeps_the_records_of_a_pipe_in_a_list(records, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[(tmp_path / "a.rec").read_bytes()]).start()
    assert list(map(bytes, laymap.open([pipe, tmp_path / "a.rec"]))) == 2 * numbered(100)


def test_an_array_of_one_position_is_a_batch_however_warm_the_set_is(records):
    class Tensor:
        def __index__(self):
            return 3

        def __array__(self, dtype=None, copy=None):
            return np.array([3])

    for _ in range(3):
        assert bytes(records[3]) == bytes(records[np.uint8(3)]) == numbered(100)[3]
        assert list(map(bytes, records[Tensor()])) == [numbered(100)[3]]


@pytest.mark.parametrize("count", [3, 40])
def test_stop_iteration_in_a_function_does_not_shorten_a_batch(records, count):
    with pytest.raises(StopIteration):
        records.map(lambda _: next(iter(()))).batch(list(range(count)))


@pytest.mark.parametrize("subset", [lambda r: r.select([1, 0]), lambda r: r[::-1]])
def test_a_repeated_key_gives_the_last_position_in_any_subset(tmp_path, subset):
    write(tmp_path / "a.rec", [b"a", b"b"])
    (tmp_path / "a.idx").write_text("k\t0\nk\t12\n")
    turned = subset(recordio.open(tmp_path / "a.rec"))
    assert bytes(turned.by_key("k")) == turned.map(bytes).by_key("k") == b"a"
    assert (
        turned.map(bytes).by_key(turned.keys) == turned.map(bytes).by_key(("k", "k")) == [b"a"] * 2
    )


def test_slices_of_one_set_share_its_files_after_pickling(records):
    joined = laymap.concat([records[:60], records[50:]])
    again = pickle.loads(pickle.dumps(joined))
    assert np.shares_memory(again[55], again[65])
    assert again[58:62].sizes.tolist() == [len(numbered(100)[n]) for n in (58, 59, 50, 51)]
    assert list(map(bytes, copy.copy(records[5:7]))) == numbered(100)[5:7]


def test_threads_open_sets_at_once(records, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        opened = list(pool.map(recordio.open, [tmp_path / "a.rec"] * 400))
    assert {bytes(each[7]) for each in opened} == {numbered(100)[7]}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_fork_does_not_inherit_a_held_lock_of_a_lazy_value():
    class Waiting:
        def __init__(self, wait):
            self.wait = wait

        @cached_property
        def value(self):
            return self.wait()

    inside, leave = threading.Event(), threading.Event()
    threading.Thread(target=lambda: Waiting(lambda: inside.set() or leave.wait()).value).start()
    inside.wait()
    child = multiprocessing.get_context("fork").Process(target=lambda: Waiting(int).value)
    child.start()
    child.join(20)
    leave.set()
    code = child.exitcode
    child.kill()
    assert code == 0


def test_big_endian_arrays_of_frames_are_views(tmp_path):
    @layout(byte_order=">")
    class Pair(Layout):
        values: np.ndarray = array(np.uint16, 2)

    (tmp_path / "pairs").write_bytes(b"\0\1\0\2")
    pairs = laymap.open_records(tmp_path / "pairs", layout=Pair, writable=True)
    pairs[0].values[0] = 99
    assert pairs[0].values.tolist() == [99, 2]


@layout
class Listed(Layout):
    sizes: np.ndarray = given()
    kind: int = u8()
    body: bytes = raw(sizes[kind])


def test_narrow_numpy_sizes_do_not_wrap_around(tmp_path):
    (tmp_path / "frames").write_bytes(bytes(201) * 5)
    frames = laymap.open_records(tmp_path / "frames", layout=Listed, sizes=np.uint8([200]))
    assert frames.sizes.tolist() == [201] * 5


def test_the_identity_of_a_layout_follows_all_that_sizes_depend_on(monkeypatch):
    @layout
    class Scaled(Layout):
        count: int = u8()
        body: bytes = raw(call(lambda count: count * UNIT, count))

    sizes = np.zeros(2000, int)
    identities = [identity_of([Scaled, sizes]), identity_of([Scaled, sizes.copy()])]
    sizes[1000] = 1
    identities.append(identity_of([Scaled, sizes]))
    monkeypatch.setitem(globals(), "UNIT", 2)
    identities.append(identity_of([Scaled, sizes]))
    assert identities[0] == identities[1]
    assert len(set(identities)) == 3


@layout
class Padded(Layout):
    size: int = u32()
    data: np.ndarray = array(np.uint8, size)
    pad: None = padding(4)


class AfterOddHeader(Container):
    """Frames whose sizes are multiples of four, at offsets that are not."""

    name = "odd"
    framing = Framing(Padded)

    def entries(self, shard):
        return (Entries(offsets) for offsets, _ in frame_runs(Padded, shard.file, 1))

    def frame_reader(self, file):
        return types.SimpleNamespace(
            framing=self.framing, payload=lambda offset: resolve_at(Padded, file, offset)[0].data
        )


def test_frames_need_not_start_at_multiples_of_their_padding(tmp_path):
    payloads = [bytes(size % 9) for size in range(100)]
    frames = (len(own).to_bytes(4, "little") + own + bytes(-len(own) % 4) for own in payloads)
    (tmp_path / "odd").write_bytes(bytes(1) + b"".join(frames))
    records = open_set(tmp_path / "odd", AfterOddHeader())
    assert [bytes(records[n]) for n in range(100)] == payloads
    assert list(map(bytes, records.batch(np.arange(100)))) == payloads


class Cuts(Container):
    name = "cuts"
    scale = 1

    def __init__(self, sizes):
        self.sizes = sizes

    def entries(self, shard):
        sizes = np.asarray(self.sizes() if callable(self.sizes) else self.sizes) * self.scale
        yield Entries(sizes.cumsum() - sizes, sizes)


class DoubleCuts(Cuts):
    scale = 2


def test_no_container_gets_the_index_of_other_options(tmp_path):
    (path := tmp_path / "a.bin").write_bytes(bytes(1 << 21))
    let_settle()
    sizes = np.full(2001, 100)
    for size in range(1, 6):
        sizes[1000] = size  # numpy's repr leaves it out.
        assert open_set(path, Cuts(sizes)).sizes[1000] == size
        assert open_set(path, DoubleCuts(sizes)).sizes[1000] == 2 * size
        assert open_set(path, Cuts(lambda size=size: [size])).sizes.tolist() == [size]


def test_the_methods_of_a_field_are_part_of_its_identity():
    def frame_of(size):
        codec = struct.Struct(f"{size}s")

        class Block(Field):
            def read(self, reader):
                return reader.take(codec.size)

            def write(self, writer, value):
                writer.put(value)

        @layout
        class Frame(Layout):
            block: int = declare(Block())

        return Frame

    assert identity_of(frame_of(4)) == identity_of(frame_of(4)) != identity_of(frame_of(8))


@pytest.mark.parametrize(
    ("runs", "words"),
    [
        ([Entries([0], [1], columns={"c": [1.5]})], "fit int64"),
        ([Entries([0], [1], columns={"c": np.uint64([2**64 - 1])})], "fit int64"),
        ([Entries([0, 2], [2], columns={"c": [1, 2]})], "one value for each record"),
        ([Entries([0], columns={"c": [1]})], "needs sizes"),
        ([Entries([0], [1])], "lacks the column 'c'"),
        (Entries([0], [1]), "must yield Entries"),
    ],
)
def test_a_mistake_in_a_container_is_named(tmp_path, runs, words):
    class Mistaken(Container):
        name, columns = "mistaken", ("c",)

        def entries(self, shard):
            return runs

    (tmp_path / "a.bin").write_bytes(bytes(8))
    pytest.raises((TypeError, ValueError), open_set, tmp_path / "a.bin", Mistaken()).match(words)


def test_a_mapped_or_joined_set_is_partitioned_like_its_source(records):
    for subset in (records, records[::-1], records.select([7, 3, 50, 1])):
        wanted = subset.partition(0, 2).keys.tolist()
        assert subset.map(bytes).partition(0, 2).keys.tolist() == wanted
        assert laymap.concat([subset, subset]).partition(2, 4).keys.tolist() == wanted
