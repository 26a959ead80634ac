"""Plain `torch.distributed`."""

import pytest

from laymap import BalancedSampler, BucketSampler, MixtureSampler, WeightedSampler
from laymap.integrations.torch import Loader
from tests.integrations.frameworks.ranks import (
    BATCH_SIZE,
    COUNT,
    RANK,
    STEPS,
    WORLD_SIZE,
    barrier,
    exact,
    listed,
    loader,
    of_all_ranks,
    two_ranks,
)


def saved_after(steps):
    first = loader()
    running = iter(first)
    return listed(running, steps), first.state_dict()


@pytest.mark.parametrize("options", [{}, {"num_workers": 1}, {"num_threads": 2}])
def test_epochs_give_every_record_once_in_a_new_order(options):
    batches = loader(**options)
    first, second = listed(batches), listed(batches)
    assert first + second == exact(2)
    assert first != second
    assert of_all_ranks(first) == of_all_ranks(second) == list(range(COUNT))


@pytest.mark.parametrize("steps", range(STEPS + 1))
def test_resume_anywhere(steps):
    (seen, state), resumed = saved_after(steps), loader()
    resumed.load_state_dict(state)
    assert seen + listed(resumed) + listed(resumed) == exact(2)


def test_resume_with_another_batch_size():
    (seen, state), resumed = saved_after(2), loader(3)
    resumed.load_state_dict(state)
    assert of_all_ranks(seen + listed(resumed)) == list(range(COUNT))


def test_a_peek_after_a_load_costs_nothing():
    (seen, state), resumed = saved_after(2), loader()
    resumed.load_state_dict(state)
    if RANK == 0:
        next(iter(resumed))
    assert seen + listed(resumed) == exact(1)


def test_a_loop_that_counts_the_batches_advances_the_epoch():
    batches, seen = loader(), []
    while batches.sampler.epoch < 2:
        seen += [batch.tolist() for _, batch in zip(range(len(batches)), batches, strict=False)]
    assert seen == exact(2)


@two_ranks
def test_a_seed_for_each_rank_is_refused():
    batches = Loader(range(1001), BATCH_SIZE, seed=42 + RANK)
    if RANK == 0:
        next(iter(batches))
    barrier()
    if RANK == 1:
        with pytest.raises(ValueError, match="same seed"):
            next(iter(batches))


@two_ranks
def test_loaders_with_different_seeds_may_start_in_any_sequence():
    loaders = [Loader(range(1002), 501, seed=seed) for seed in (1, 2)]
    epochs = {each: listed(each) for each in loaders[:: -1 if RANK else 1]}
    assert [of_all_ranks(epochs[each]) for each in loaders] == [list(range(1002))] * 2


@pytest.mark.parametrize(
    "make",
    [
        lambda **ranks: WeightedSampler(range(COUNT), BATCH_SIZE, **ranks),
        lambda **ranks: BalancedSampler([n % 5 for n in range(COUNT)], 2, 2, **ranks),
        lambda **ranks: BucketSampler(range(COUNT), 100, **ranks),
        lambda **ranks: MixtureSampler([30, 7], [1, 1], BATCH_SIZE, **ranks),
    ],
    ids=["weighted", "balanced", "bucket", "mixture"],
)
def test_any_sampler_takes_the_ranks_of_the_group(make):
    batches = Loader(range(COUNT), sampler=make())
    assert listed(batches) == list(make(rank=RANK, world_size=WORLD_SIZE))


def test_skipping_keeps_the_ranks_in_step():
    def transform(record):
        return 1 // (record % 4 > 0) * record

    batches = Loader(range(36), 1, transform=transform, on_error="skip")
    seen = listed(batches)
    assert len(seen) == 36 // WORLD_SIZE
    assert set(of_all_ranks(seen)) == {record for record in range(36) if record % 4}
    assert sum(of_all_ranks([[batches.skipped]])) == 9
