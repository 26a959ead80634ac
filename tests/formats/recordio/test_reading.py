import itertools
import pickle
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import laymap
from laymap.formats import recordio
from tests.formats.recordio.files import MAGIC, numbered, payloads_of, stored, write

PAYLOADS = numbered(50)
rich_in_magic = st.lists(st.sampled_from([MAGIC, MAGIC[::-1], b"abcd", b"x", bytes(4)])).map(
    b"".join
)


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "a.rec", PAYLOADS)


@given(st.lists(rich_in_magic, max_size=40), st.sampled_from("<>"), st.booleans(), st.booleans())
def test_any_payloads_are_found_without_an_index(tmp_path_factory, payloads, order, escape, mmap):
    path = tmp_path_factory.getbasetemp() / "scan.rec"
    records = recordio.open(
        write(path, payloads, index=False, order=order, escape=escape), mmap=mmap
    )
    assert payloads_of(records) == payloads_of(records.batch(range(len(records)))) == payloads
    shares = [recordio.open_part(path, rank, 3) for rank in range(3)]
    assert [payload for share in shares for payload in payloads_of(share)] == payloads


@pytest.mark.parametrize("escape", [True, False])
def test_scans_and_byte_ranges_cross_blocks(tmp_path, escape):
    decoy = stored(b"fake") + stored(b"record")
    sizes = np.random.default_rng(0).choice(
        [0, 40, 3000, 1_200_000], 6000, p=[0.3, 0.6, 0.099, 0.001]
    )
    payloads = [decoy * (n % 50 == 0) + bytes(size) for n, size in enumerate(sizes)]
    path = write(tmp_path / "a.rec", payloads, index=False, escape=escape)
    assert payloads_of(recordio.open(path)) == payloads
    shares = [recordio.open_part(path, rank, 23) for rank in range(23)]
    assert [payload for share in shares for payload in payloads_of(share)] == payloads


def test_seeking_record_starts_both_ways(path):
    offsets = [*recordio.open(path).offsets.tolist(), path.stat().st_size]
    for before, start in itertools.pairwise(offsets):
        for offset in (before + 1, start):
            assert recordio.record_starts(path, offset) == (before, start)


def test_positions_of_any_integer_type(path):
    records = recordio.open(path)
    assert bytes(records[np.uint8(3)]) == PAYLOADS[3] and bytes(records[-1]) == PAYLOADS[-1]
    for positions in ([4, 4, -1], (1, 2), range(30), np.arange(30, dtype=np.uint64), []):
        assert payloads_of(records.batch(positions)) == [PAYLOADS[at] for at in positions]
    assert payloads_of(records[[1, 2]]) == PAYLOADS[1:3]


@pytest.mark.parametrize("bad", [50, -51, 2**64 - 1, 2**70, 1.0, "a", None])
def test_bad_positions_are_refused(path, bad):
    records = recordio.open(path)
    with pytest.raises((IndexError, TypeError)):
        records[bad]
    with pytest.raises(IndexError):
        records.batch([bad] * 20)


@pytest.mark.parametrize(
    "part", [np.s_[5:20], np.s_[::-3], np.s_[40:900:2], np.s_[9:2], np.s_[-99::-1]]
)
def test_slices_are_lazy_subsets(path, part):
    subset = pickle.loads(pickle.dumps(recordio.open(path)[part]))
    assert payloads_of(subset) == [bytes(subset[n]) for n in range(len(subset))] == PAYLOADS[part]
    assert subset.keys.tolist() == list(range(50))[part]
    assert payloads_of(subset[1::2]) == PAYLOADS[part][1::2]
    for key in range(50):
        if key in subset.keys:
            assert bytes(subset.by_key(key)) == PAYLOADS[key]
        else:
            pytest.raises(KeyError, subset.by_key, key)


@pytest.mark.parametrize("size", [0, 5, 64, 20_000])
@pytest.mark.parametrize("step", [0, 1, -1])
def test_gather_gives_an_owned_buffer(tmp_path, size, step):
    payloads = [bytes([number]) * (size + number % 4 * step % 4) for number in range(40)]
    buffer, offsets = recordio.open(write(tmp_path / "a.rec", payloads)).gather(range(39, -1, -1))
    assert buffer.tobytes() == b"".join(reversed(payloads)) and buffer.flags.writeable
    assert offsets.dtype == np.int64 and np.diff(offsets).tolist() == list(map(len, payloads[::-1]))


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize(
    "frame", [b"XXXX", MAGIC + b"\xff\xff\xff\x1f", MAGIC + b"\0\0\0\x40", MAGIC + b"\0\0\0\x20"]
)
def test_every_way_of_reading_checks_the_frame(path, frame, mmap):
    offset = int(recordio.open(path).offsets[20])
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(frame)
    records, seen = recordio.open(path, mmap=mmap), []
    for read in (
        lambda: records[20],
        lambda: records.batch(range(50)),
        lambda: records.batch([20]),
        lambda: records.gather(range(50)),
        lambda: list(records.batches([[20]])),
        lambda: seen.extend(records),
    ):
        with pytest.raises(laymap.FormatError, match=rf"a\.rec: record 20 at byte {offset}"):
            read()
    assert payloads_of(seen) == PAYLOADS[:20]


def test_offsets_past_4_gib(tmp_path):
    longest, path = 2**29 - 4, tmp_path / "sparse.rec"
    with path.open("wb") as file:
        for _ in range(9):
            file.write(MAGIC + struct.pack("<I", longest))
            file.seek(longest, 1)
        start = file.tell()
        file.write(stored(b"far" + b" " + MAGIC) + stored(b"end"))
    scanned = recordio.open(path)
    recordio.write_index(path)
    for records in (scanned, recordio.open(path), recordio.open(path, mmap=False)):
        assert records.offsets[9] == start > 2**32
        assert payloads_of(records.batch([9, 10] * 10)) == [b"far " + MAGIC, b"end"] * 10
        assert bytes(records[9]) == b"far " + MAGIC
    assert len(scanned[8]) == longest


def test_batches_follow_any_sampler_and_keep_a_samplers_state_exact(path):
    records = recordio.open(path)
    lists = [[n, n + 1] for n in range(9)]
    assert [payloads_of(b) for b in records.batches(iter(lists))] == [
        PAYLOADS[n : n + 2] for n in range(9)
    ]
    sampler, resumed = laymap.Sampler(50, 5), laymap.Sampler(50, 5)
    batches = records.batches(sampler)
    seen = [*next(batches), *next(batches)]
    resumed.load_state_dict(sampler.state_dict())
    seen += [record for batch in records.batches(resumed) for record in batch]
    assert sorted(payloads_of(seen)) == sorted(PAYLOADS)


@pytest.mark.parametrize("mmap", [True, False])
def test_sixteen_threads_share_one_reader(path, mmap):
    records, together = recordio.open(path, mmap=mmap), threading.Barrier(16)

    def read(seed):
        together.wait()
        for positions in np.random.default_rng(seed).integers(50, size=(50, 20)).tolist():
            assert payloads_of(records.batch(positions)) == [PAYLOADS[at] for at in positions]
            assert bytes(records.by_key(positions[0])) == PAYLOADS[positions[0]]

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(read, range(16)))


@pytest.mark.parametrize("mmap", [True, False])
def test_a_live_reader_keeps_its_version_and_its_pickle_refuses_the_new_one(path, mmap):
    records = recordio.open(path, mmap=mmap)
    with recordio.Writer(path) as out:
        for record in records[::-1]:
            out.write(record)
    assert payloads_of(records) == PAYLOADS == payloads_of(recordio.open(path))[::-1]
    with pytest.raises(laymap.LaymapError, match="changed"):
        pickle.loads(pickle.dumps(records))
