import collections
import itertools
import json
import math
import pickle
import tracemalloc
import zlib

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from laymap import Sampler
from tests.sampling.support import assert_uniform, in_order, order


def ranks(count, batch_size, world_size, **options):
    return [
        Sampler(count, batch_size, rank=rank, world_size=world_size, **options)
        for rank in range(world_size)
    ]


def shareable(count, batch_size, world_size):
    return count % world_size == 0 or (batch_size > 1 and count > world_size)


class TestStoredOrders:
    """Saved states point into these orders: a change here needs a new state version."""

    def test_small_epochs(self):
        assert list(Sampler(10, 4)) == [[7, 3, 2, 6], [5, 0, 9, 8], [1, 4]]
        assert list(Sampler(9, 2, seed=7, rank=1, world_size=4)) == [[4], [3]]

    @pytest.mark.parametrize(
        ("count", "block_size", "first"),
        [
            (4096, None, [2483, 3424, 1012, 937]),
            (4097, None, [1256, 1003, 1036, 2045]),
            (10**6, None, [371973, 993988, 135804, 664839]),
            (10**10, None, [3903809754, 9204648157, 608322901, 7792651049]),
            (50, 3, [8, 29, 25, 19]),
            (10**6 + 7, 1000, [968125, 968371, 6019, 171819]),
        ],
    )
    def test_first_batches(self, count, block_size, first):
        sampler = Sampler(count, 4, seed=7, block_size=block_size)
        sampler.set_epoch(3)
        assert next(iter(sampler)) == first

    @pytest.mark.parametrize(("block_size", "checksum"), [(None, 754489391), (100, 2080962448)])
    def test_whole_epochs(self, block_size, checksum):
        assert zlib.crc32(order(100_003, seed=7, block_size=block_size).astype("<i8")) == checksum

    def test_state(self):
        text = (
            '{"version": 1, "count": 10, "seed": 7, "shuffle": true, "block_size": null, '
            '"epoch": 2, "position": 4}'
        )
        sampler = Sampler(np.int64(10), np.int32(4), seed=np.uint8(7))
        sampler.set_epoch(np.int64(2))
        next(iter(sampler))
        assert json.dumps(sampler.state_dict()) == text
        resumed = Sampler(10, 3)
        resumed.load_state_dict(json.loads(text))
        assert list(resumed) == [[6, 1, 9], [3, 8, 7]]


class TestSharding:
    def test_every_small_case_is_shared_evenly_or_refused(self):
        for count, batch_size, world_size in itertools.product(range(40), range(1, 6), range(1, 7)):
            if not shareable(count, batch_size, world_size):
                with pytest.raises(ValueError, match="drop_last=True"):
                    ranks(count, batch_size, world_size)
                continue
            samplers = ranks(count, batch_size, world_size)
            epochs = [list(sampler) for sampler in samplers]
            assert sorted(in_order(epochs)) == list(range(count))
            for sampler, batches in zip(samplers, epochs, strict=True):
                assert len(batches) == len(sampler) == math.ceil(count / batch_size / world_size)
                assert all(len(batch) == batch_size for batch in batches[:-2])
                assert all(1 <= len(batch) <= batch_size for batch in batches)

    @pytest.mark.parametrize("count", [4096, 4097, 8191, 65_536, 100_003])
    @pytest.mark.parametrize("block_size", [None, 7, 1000, 10**16])
    def test_the_order_is_the_same_however_it_is_shared(self, count, block_size):
        whole = order(count, block_size=block_size).tolist()
        assert sorted(whole) == list(range(count))
        assert in_order(ranks(count, 37, 3, block_size=block_size)) == whole

    @given(st.integers(0, 200), st.integers(1, 9), st.integers(1, 5))
    def test_drop_last_keeps_only_full_batches(self, count, batch_size, world_size):
        epochs = [list(s) for s in ranks(count, batch_size, world_size, drop_last=True)]
        assert all(len(batch) == batch_size for batches in epochs for batch in batches)
        assert len(set(in_order(epochs))) == count - count % (batch_size * world_size)

    def test_without_shuffle_records_come_in_file_order(self):
        assert in_order(ranks(11, 2, 3, shuffle=False)) == list(range(11))

    def test_memory_does_not_grow_with_the_count(self):
        tracemalloc.start()
        batches = list(itertools.islice(Sampler(10**10, 256), 4))
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < 2 << 20
        assert max(max(batch) for batch in batches) > 9 * 10**9

    def test_refusals_name_the_choices(self):
        with pytest.raises(ValueError, match=r"batch_size of 2 or more.*leave out 1 of them"):
            Sampler(7, 1, rank=0, world_size=2)
        with pytest.raises(ValueError, match="fewer ranks"):
            Sampler(3, 8, rank=0, world_size=4)

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"count": -1}, "count must be at least 0"),
            ({"count": 2**63}, "count must be at most"),
            ({"count": [1, 2]}, "count must be an integer, not list"),
            ({"batch_size": 0}, "batch_size must be at least 1"),
            ({"seed": None}, "seed must be an integer"),
            ({"rank": 2, "world_size": 2}, "rank must be at most 1"),
            ({"rank": 0}, "together"),
            ({"world_size": 2}, "together"),
            ({"block_size": 0}, "block_size must be at least 1"),
            ({"block_size": 4, "shuffle": False}, "needs shuffle=True"),
        ],
    )
    def test_bad_arguments_are_named(self, options, message):
        with pytest.raises((TypeError, ValueError), match=message):
            Sampler(**{"count": 10, "batch_size": 2} | options)

    def test_a_launched_process_must_state_its_rank(self, monkeypatch):
        monkeypatch.setenv("WORLD_SIZE", "2")
        with pytest.raises(ValueError, match="WORLD_SIZE is 2"):
            list(Sampler(10, 2))
        assert len(Sampler(10, 2, rank=0, world_size=1)) == 5
        monkeypatch.setenv("WORLD_SIZE", "1")
        assert len(Sampler(10, 2)) == 5


class TestResuming:
    @given(
        count=st.integers(1, 300),
        shapes=st.lists(st.tuples(st.integers(1, 9), st.integers(1, 5)), min_size=2, max_size=4),
        block_size=st.none() | st.integers(1, 9),
        data=st.data(),
    )
    def test_any_chain_of_batch_and_world_sizes_gives_the_epoch(
        self, count, shapes, block_size, data
    ):
        state, seen = Sampler(count, 1, seed=5, block_size=block_size).state_dict(), []
        for shape in shapes:
            assume(shareable(count, *shape) and shareable(count - len(seen), *shape))
            samplers = ranks(count, *shape)
            for sampler in samplers:
                sampler.load_state_dict(state)
            left = math.ceil((count - len(seen)) / math.prod(shape))
            steps = data.draw(st.integers(0, left))
            running = list(map(iter, samplers))
            seen += in_order(itertools.islice(batches, steps) for batches in running)
            state = samplers[0].state_dict()
            assert all(sampler.state_dict() == state for sampler in samplers)
        last = Sampler(count, 4)
        last.load_state_dict(state)
        assert seen + in_order([last]) == order(count, seed=5, block_size=block_size).tolist()

    @pytest.mark.parametrize("taken", range(5))
    @pytest.mark.parametrize("set_epoch", [False, True])
    def test_the_same_shape_gives_the_same_batches(self, taken, set_epoch):
        sampler, resumed = (Sampler(37, 4, rank=1, world_size=3) for _ in range(2))
        sampler.set_epoch(2)
        running = iter(sampler)
        list(itertools.islice(running, taken))
        resumed.load_state_dict(sampler.state_dict())
        if set_epoch:
            resumed.set_epoch(2)
        iter(resumed)  # As torch does, before the iterator that it uses.
        assert list(resumed) == list(running)
        assert list(resumed) == list(sampler)

    def test_the_end_of_a_huge_epoch_is_reached_at_once(self):
        sampler = Sampler(10**10, 4)
        sampler.load_state_dict(sampler.state_dict() | {"position": 10**10 - 6})
        assert [len(batch) for batch in pickle.loads(pickle.dumps(sampler))] == [4, 2]

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            ({"count": 51}, "dataset of 51 records, and this one has 50"),
            ({"version": 2}, "version 2"),
            ({"position": 51}, "position must be at most 50"),
            ({"position": 48, "seed": 1}, "2 records left in epoch 0.*fewer ranks"),
        ],
    )
    def test_an_unfit_state_is_refused_and_changes_nothing(self, change, message):
        sampler = Sampler(50, 8, rank=0, world_size=3)
        state = sampler.state_dict()
        with pytest.raises(ValueError, match=message):
            sampler.load_state_dict(state | change)
        assert sampler.state_dict() == state

    def test_another_kind_of_state_is_refused(self):
        with pytest.raises(ValueError, match="not a sampler state"):
            Sampler(50, 8).load_state_dict({"epoch": 1})


class TestQuality:
    @pytest.mark.parametrize("count", [3, 4, 5])
    def test_all_orders_of_a_tiny_set_are_equally_likely(self, count):
        seen = collections.Counter(tuple(order(count, epoch)) for epoch in range(3000))
        assert len(seen) == math.factorial(count)
        assert_uniform(list(seen.values()))

    @pytest.mark.parametrize("count", [100, 4097, 10**6 + 3, 2**32, 10**10])
    def test_the_last_two_records_are_uniform_over_seeds(self, count):
        sampler, pairs = Sampler(count, 2), []
        state = sampler.state_dict() | {"position": count - 2}
        for seed in range(1500):
            sampler.load_state_dict(state | {"seed": seed})
            pairs.append(next(iter(sampler)))
        assert_uniform(np.histogram2d(*np.transpose(pairs), 5, [(0, count)] * 2)[0])

    @pytest.mark.parametrize("count", [2**20, 10**7 + 19, 10**10, 2**56])
    @pytest.mark.parametrize("lag", [1, 2, 1024, 2**16])
    def test_records_say_nothing_of_later_ones(self, count, lag):
        drawn = next(Sampler(count, 2**17).arrays())
        earlier, later = drawn[:-lag], drawn[lag:]
        assert_uniform(np.histogram2d(earlier, later, 32, [(0, count)] * 2)[0])
        assert_uniform(np.bincount(earlier % 32 * 32 + later % 32))
        assert_uniform(np.bincount((later - earlier) % 1021))

    @pytest.mark.parametrize("count", [1000, 4097, 100_003])
    def test_epochs_and_seeds_are_unrelated(self, count):
        orders = [order(count, epoch, seed=seed) for seed in range(4) for epoch in range(4)]
        correlations = np.corrcoef([np.arange(count), *orders])[np.triu_indices(17, 1)]
        assert np.abs(correlations).max() < 4.5 / math.sqrt(count)
        matches = [np.sum(one == other) for one, other in itertools.combinations(orders, 2)]
        assert 0.6 < np.mean(matches) < 1.4

    def test_a_block_shuffle_mixes_a_few_blocks_at_a_time(self):
        blocks = order(64_000, block_size=100) // 100
        windows = [np.unique(window) for window in blocks.reshape(-1, 1600)]
        assert {len(window) for window in windows} == {16}
        assert min(np.ptp(window) for window in windows) > 300
        assert min(len(set(batch)) for batch in blocks.reshape(-1, 64)) > 10

    def test_the_short_block_comes_anywhere(self):
        places = [order(1001, epoch, block_size=10).argmax() for epoch in range(100)]
        assert min(places) < 100
        assert max(places) > 900
