"""What every record set does, whatever its container."""

import json
import pickle

import numpy as np
import pytest

import laymap
from laymap.records import ByteSet, LabelledSet, RecordSet, catalog
from laymap.storage import cache
from tests.conformance.catalogue import SAMPLES, names_of, plain
from tests.support import let_settle


@pytest.fixture(params=names_of(RecordSet))
def sample(request):
    return SAMPLES[request.param]


@pytest.fixture(params=["mapped", "read"])
def records(request, sample, tmp_path):
    return sample.open(sample.build(tmp_path, "<"), mmap=request.param == "mapped")


def singly(records, positions=None):
    positions = range(len(records)) if positions is None else positions
    return [plain(records[position]) for position in positions]


def draws(records, count):
    return np.random.default_rng(count).integers(-len(records), len(records), count)


def test_every_way_of_reading_gives_the_same_items(records):
    assert len(records) > 1 and plain(list(records)) == singly(records)
    for count in (0, 1, 5, 700):  # The last is enough to be found warm.
        positions = draws(records, count)
        wanted = singly(records, positions.tolist())
        for given in (positions, positions.tolist()):
            assert plain(list(records.batch(given))) == wanted
        assert singly(records, positions) == wanted
    batches = [draws(records, count).tolist() for count in (3, 0, 40, 1)]
    assert [plain(list(batch)) for batch in records.batches(batches)] == [
        singly(records, batch) for batch in batches
    ]


def test_positions_outside_the_set_are_refused(records):
    for position in (len(records), -len(records) - 1, 2**70):
        pytest.raises(IndexError, records.__getitem__, position)
    for positions in ([0, len(records)], [0] * 20 + [len(records)], [0.0], [True], [[0]]):
        pytest.raises(IndexError, records.batch, positions)


def test_subsets_are_lazy_and_pickle(records):
    items, keys, last = singly(records), records.keys.tolist(), len(records) - 1
    for subset, positions in (
        (records[1:], range(1, last + 1)),
        (records[::-1][:1], [last]),
        (records.select([last, 0, last])[1:], [0, last]),
        (records.select(np.arange(len(records)) > 0), range(1, last + 1)),
        (records[:0], []),
    ):
        for own in (subset, pickle.loads(pickle.dumps(subset))):
            assert type(own) is type(records)
            assert plain(list(own)) == [items[position] for position in positions]
            assert own.keys.tolist() == [keys[position] for position in positions]
            assert own.sizes.tolist() == [records.sizes[position] for position in positions]
    parts = [records.partition(rank, 3).offsets.tolist() for rank in range(3)]
    assert [offset for part in parts for offset in part] == sorted(records.offsets.tolist())


def test_a_key_finds_its_last_record(records):
    last = {key: position for position, key in enumerate(records.keys.tolist())}
    assert {key: records.position_of(key) for key in last} == last
    assert records.position_of([*last] * 20).tolist() == [*last.values()] * 20
    pytest.raises(KeyError, records.by_key, "no such key")
    pytest.raises(KeyError, records.by_key, [*last] * 20 + ["no such key"])


def test_map_and_concat_keep_batch_reading_and_pickle_without_data(records):
    items = singly(records)
    joined = pickle.loads(pickle.dumps(laymap.concat([records[1:], records]).map(plain)))
    records.close()
    assert list(joined) == items[1:] + items
    positions = draws(joined, 50)
    assert joined.batch(positions) == [(items[1:] + items)[position] for position in positions]


def test_bytes_and_labels_agree_with_the_items(records):
    if isinstance(records, ByteSet):
        positions = draws(records, 40)
        payloads = [bytes(records[position]) for position in positions]
        assert records.sizes[positions].tolist() == list(map(len, payloads))
        data, offsets = records.gather(positions)
        assert bytes(data) == b"".join(payloads) and np.diff(offsets).tolist() == [
            *map(len, payloads)
        ]
        rows, lengths = records.padded(positions)
        assert [bytes(row) for row in rows] == [p.ljust(lengths.max(), b"\0") for p in payloads]
    elif isinstance(records, LabelledSet):
        firsts = records.labels.reshape(len(records), -1)[:, 0]
        assert firsts.tolist() == [np.ravel(label)[0] for _, label in records]
    else:
        assert records.sizes.dtype == np.int64 and records.sizes.shape == (len(records),)


def test_reopening_maps_the_index(sample, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MIN_WORK_BYTES", 0)
    path = sample.build(tmp_path, "<")
    let_settle()
    wanted = singly(sample.open(path))
    monkeypatch.delattr(catalog, "index_shard")
    assert singly(sample.open(path)) == wanted


def test_it_can_be_described_checked_and_prefetched(records):
    assert json.loads(json.dumps(records.summary()))["records"] == len(records)
    assert not list(records.problems())
    totals = []
    laymap.prefetch(records, progress=lambda done, total: totals.append(total))
    assert totals or not records.mapped
