"""How iterating, `set_epoch` and loading a state move a sampler. All kinds share this code."""

import itertools

import pytest

from laymap import Sampler
from tests.sampling.support import in_order, order

pytestmark = pytest.mark.filterwarnings("error")


def where(sampler):
    state = sampler.state_dict()
    return state["epoch"], state["position"]


def resumed(epoch, position):
    sampler = Sampler(50, 8)
    sampler.load_state_dict(sampler.state_dict() | {"epoch": epoch, "position": position})
    return sampler


def rest(epoch, position=0):
    return order(50, epoch)[position:].tolist()


class TestIterating:
    def test_a_finished_epoch_advances(self):
        sampler = Sampler(50, 8)
        for epoch in range(3):
            assert sampler.epoch == epoch
            assert in_order([sampler]) == rest(epoch)

    @pytest.mark.parametrize("drop_last", [False, True])
    def test_dropping_an_iterator_after_its_last_batch_ends_the_epoch(self, drop_last):
        sampler = Sampler(50, 8, drop_last=drop_last)
        running = iter(sampler)
        list(itertools.islice(running, len(sampler)))
        assert where(sampler) == (0, 48 if drop_last else 50)
        del running
        assert where(sampler) == (1, 0)

    def test_an_iterator_held_at_its_last_batch_does_not_repeat_the_epoch(self):
        sampler = Sampler(50, 8)
        held = iter(sampler)
        list(itertools.islice(held, len(sampler)))
        assert in_order([sampler]) == rest(1)
        del held
        assert where(sampler) == (2, 0)

    def test_an_unfinished_epoch_starts_from_the_top(self):
        sampler = Sampler(50, 8)
        assert next(iter(sampler)) == next(iter(sampler))

    def test_a_peek_inside_a_loop_leaves_it_in_charge(self):
        sampler = Sampler(50, 8)
        running = iter(sampler)
        next(running), next(running), next(iter(sampler))
        assert (next(running), where(sampler)) == (rest(0, 16)[:8], (0, 24))

    @pytest.mark.parametrize("taken", [0, 3, 7])
    def test_upcoming_looks_ahead_and_changes_nothing(self, taken):
        sampler = Sampler(50, 8)
        running = iter(sampler)
        list(itertools.islice(running, taken))
        state = sampler.state_dict()
        ahead, later = sampler.upcoming(), sampler.upcoming()
        expected = [batch.tolist() for batch in ahead]
        assert sampler.state_dict() == state
        assert list(running) == expected == [batch.tolist() for batch in later]


class TestSetEpoch:
    def test_it_repeats_an_order(self):
        sampler = Sampler(50, 8)
        first = list(sampler)
        sampler.set_epoch(0)
        assert list(sampler) == first

    def test_an_iterator_takes_its_epoch_at_the_first_draw(self):
        sampler = Sampler(50, 8)
        early = iter(sampler)
        sampler.set_epoch(5)
        assert in_order([early]) == rest(5)

    def test_naming_the_current_epoch_keeps_a_running_iterator(self):
        sampler = Sampler(50, 8)
        running = iter(sampler)
        next(running)
        sampler.set_epoch(0)
        assert where(sampler) == (0, 0)
        assert (in_order([running]), where(sampler)) == (rest(0, 8), (1, 0))

    def test_naming_another_epoch_stops_a_running_iterator(self):
        sampler = Sampler(50, 8)
        old = iter(sampler)
        next(old)
        sampler.set_epoch(5)
        with pytest.raises(RuntimeError, match=r"began in epoch 0.*moved to epoch 5"):
            next(old)
        assert where(sampler) == (5, 0)

    def test_the_next_epoch_may_be_named_during_the_last_batch(self):
        sampler = Sampler(50, 8)
        for number, _ in enumerate(sampler):
            if number == 6:
                sampler.set_epoch(9)
        assert where(sampler) == (9, 0)


class TestAfterALoad:
    def test_the_epoch_starts_at_the_loaded_position_until_it_ends(self):
        sampler = resumed(2, 16)
        assert next(iter(sampler)) == rest(2, 16)[:8]
        sampler.set_epoch(2)
        assert in_order([sampler]) == rest(2, 16)
        for epoch in 2, 0:
            sampler.set_epoch(epoch)
            assert in_order([sampler]) == rest(epoch)

    def test_an_earlier_epoch_is_refused(self):
        with pytest.raises(ValueError, match=r"set_epoch\(1\) would repeat data"):
            resumed(2, 16).set_epoch(1)

    def test_leaving_the_epoch_unfinished_warns(self):
        sampler = resumed(2, 16)
        with pytest.warns(UserWarning, match="leaves epoch 2 unfinished"):
            sampler.set_epoch(3)
        assert in_order([sampler]) == rest(3)

    @pytest.mark.parametrize("named", [None, 2, 3])
    def test_a_state_with_nothing_left_leads_to_the_next_epoch(self, named):
        sampler = resumed(2, 50)
        if named is not None:
            sampler.set_epoch(named)
        if named != 3:
            assert list(sampler) == []
        assert in_order([sampler]) == rest(3)

    def test_skipping_the_epoch_after_an_empty_one_warns(self):
        sampler = resumed(2, 50)
        list(sampler)
        sampler.set_epoch(3)
        with pytest.warns(UserWarning, match="leaves epoch 3 unfinished"):
            sampler.set_epoch(4)

    def test_a_peek_at_the_only_batch_left_is_undone_by_set_epoch(self):
        sampler = resumed(2, 48)
        next(iter(sampler))
        sampler.set_epoch(2)
        assert in_order([sampler]) == rest(2, 48)
        assert in_order([sampler]) == rest(3)

    def test_a_peek_at_the_only_batch_left_warns_otherwise(self):
        sampler = resumed(2, 48)
        next(iter(sampler))
        with pytest.warns(UserWarning, match=r"call set_epoch\(2\) to have that batch again"):
            assert in_order([sampler]) == rest(3)
