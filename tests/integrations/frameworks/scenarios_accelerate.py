"""Accelerate."""

import pytest
import torch
from accelerate import Accelerator, DataLoaderConfiguration, ParallelismConfig
from torch.utils.data import DataLoader

from laymap.integrations.torch import Loader
from tests.integrations.frameworks.ranks import (
    BATCH_SIZE,
    COUNT,
    STEPS,
    WORLD_SIZE,
    barrier,
    exact,
    jitter,
    listed,
    loader,
    of_all_ranks,
    sampler,
    two_ranks,
)


def accelerator(**options):
    made = Accelerator(cpu=True, **options)
    assert made.num_processes == WORLD_SIZE
    return made


def optimizer_and_scheduler():
    optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), lr=1)
    return optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 1)


@pytest.mark.parametrize("workers", [0, 1])
def test_prepare(workers):
    batches = accelerator().prepare(loader(num_workers=workers))
    assert len(batches) == STEPS
    assert listed(batches) + listed(batches) == exact(2)


@pytest.mark.parametrize("steps", [2, STEPS, STEPS + 1])
@pytest.mark.parametrize("set_epoch", [False, True])
def test_save_state_and_load_state(folder, steps, set_epoch):
    first, seen = accelerator(), []
    batches = first.prepare(loader(num_workers=1))
    for _ in range(2):
        for batch in batches:
            seen.append(batch.tolist())
            if len(seen) == steps:
                first.save_state(folder)
    barrier()
    second = accelerator()
    resumed, seen = second.prepare(loader()), seen[:steps]
    second.load_state(folder)
    for epoch in range(resumed.sampler.epoch, 3):
        if set_epoch:
            resumed.set_epoch(epoch)
        seen += listed(resumed)
    assert seen == exact(3)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("options", [{"transform": int}, {"random_transform": jitter}])
def test_set_epoch_then_skip_first_batches(workers, options):
    made, straight = accelerator(), loader(**options)
    expected = [batch for _ in range(3) for batch in listed(straight)]
    batches = made.prepare(loader(num_workers=workers, **options))
    batches.set_epoch(1)
    assert listed(made.skip_first_batches(batches, 2)) + listed(batches) == expected[STEPS + 2 :]


def test_skipping_after_a_load_is_refused():
    made = accelerator()
    batches = made.prepare(loader())
    batches.load_state_dict(batches.state_dict() | {"position": 16})
    with pytest.raises(ValueError, match="without skip_first_batches"):
        listed(made.skip_first_batches(batches, 2))


def test_a_state_that_skipping_workers_have_moved_is_refused():
    made = accelerator()
    batches = made.prepare(loader(num_workers=1))
    running = iter(made.skip_first_batches(batches, 1))
    next(running)
    with pytest.raises(ValueError, match="drawn ahead"):
        batches.state_dict()


def test_prepare_with_a_batch_sampler():
    plain = DataLoader(range(COUNT), batch_sampler=sampler())
    if WORLD_SIZE > 1:
        with pytest.raises(ValueError, match="shard them again"):
            accelerator().prepare(plain)
    else:
        batches = accelerator().prepare(plain)
        assert listed(batches) + listed(batches) == exact(2)


@pytest.mark.parametrize("count", [COUNT, COUNT + 1])
def test_gather_for_metrics(count):
    made, batches = accelerator(), Loader(range(count), BATCH_SIZE, shuffle=False)
    if count % WORLD_SIZE:
        with pytest.raises(ValueError, match="use_gather_object=True"):
            made.prepare(batches)
        parts = [made.gather_for_metrics(b.tolist(), use_gather_object=True) for b in batches]
    else:
        parts = listed(map(made.gather_for_metrics, made.prepare(batches)))
    assert [record for part in parts for record in part] == list(range(count))


def test_a_prepared_loader_moves_batches_to_the_device(monkeypatch):
    def devices(batches):
        packed, numbers = next(iter(batches))
        return {packed.data.device.type, numbers.device.type}

    def pairs():
        return loader(transform=lambda record: (b"bytes", record))

    made = accelerator()
    monkeypatch.setattr(Accelerator, "device", torch.device("meta"))
    assert devices(made.prepare(pairs())) == {"meta"}
    assert devices(made.prepare_data_loader(pairs())) == {"meta"}
    assert devices(made.prepare(pairs(), device_placement=[False])) == {"cpu"}
    assert devices(pairs()) == {"cpu"}


def test_accumulation_closes_at_an_epochs_end():
    made, synced = accelerator(gradient_accumulation_steps=3), []
    model, batches = made.prepare(torch.nn.Linear(1, 1), loader())
    for _ in range(2):
        for _ in batches:
            with made.accumulate(model):
                synced.append(made.sync_gradients)
    assert synced == [False, False, True, False, True] * 2
    next(iter(batches))
    assert not made.gradient_state.in_dataloader


@two_ranks
def test_split_batches_is_refused():
    made = accelerator(dataloader_config=DataLoaderConfiguration(split_batches=True))
    with pytest.raises(ValueError, match="divide batch_size by 2"):
        made.prepare(loader())


@two_ranks
def test_a_schedule_sized_before_prepare_is_refused():
    early, late = loader(), loader()
    len(early)
    accelerator().prepare(early, late, *optimizer_and_scheduler())
    len(late)
    assert of_all_ranks(listed(late)) == list(range(COUNT))
    with pytest.raises(ValueError, match=r"len\(loader\) \* accelerator.num_processes"):
        listed(early)


@two_ranks
def test_model_parallelism_needs_explicit_ranks(monkeypatch):
    made = accelerator()
    # Accelerate offers tensor parallelism only on GPUs, so its configuration is put in afterwards.
    monkeypatch.setattr(Accelerator, "parallelism_config", ParallelismConfig(tp_size=2))
    with pytest.raises(ValueError, match="data-parallel group"):
        made.prepare_data_loader(loader())
    assert len(made.prepare_data_loader(loader(rank=0, world_size=1))) == 10
