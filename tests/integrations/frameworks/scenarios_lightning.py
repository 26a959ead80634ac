"""Lightning's `Trainer` and Fabric."""

import json
import os

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from laymap import BucketSampler, Sampler
from laymap.integrations.torch import Loader
from tests.integrations.frameworks.ranks import (
    BATCH_SIZE,
    COUNT,
    MADE_BEFORE_THE_RANKS,
    STEPS,
    WORLD_SIZE,
    barrier,
    exact,
    jitter,
    listed,
    loader,
    of_all_ranks,
    one_rank,
    sampler,
    two_ranks,
)

# A resume that works must not warn of lost records.
pytestmark = pytest.mark.filterwarnings("error:.*(unfinished after a resume|drawn alone)")

EPOCHS = 3
RANKS = {
    "accelerator": "cpu",
    "devices": WORLD_SIZE,
    "strategy": "ddp" if WORLD_SIZE > 1 else "auto",
}


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.trained, self.validated = [], []

    def training_step(self, batch):
        batch = batch[0] if isinstance(batch, list) else batch
        self.trained.append(batch.tolist())
        return self.weight * batch.sum()

    def predict_step(self, batch):
        return batch.tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.001)


class Validating(Recorder):
    def validation_step(self, batch):
        self.validated.append(batch.tolist())


class Data(lightning.LightningDataModule):
    def train_dataloader(self):
        return loader()

    def val_dataloader(self):
        return loader(shuffle=False)

    def predict_dataloader(self):
        return loader(shuffle=False, transform=lambda record: record + 100)


def trainer(checkpoints=None, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saving = {"callbacks": checkpoints, "enable_checkpointing": checkpoints is not None}
    return lightning.Trainer(**RANKS | quiet | saving | {"max_epochs": EPOCHS} | options)


def fit(data, model=Recorder, ckpt_path=None, **options):
    model = model()
    trainer(**options).fit(model, data, ckpt_path=ckpt_path)
    barrier()
    return model


def saver(folder, **options):
    return ModelCheckpoint(
        folder, "{step}", save_top_k=-1, auto_insert_metric_name=False, **options
    )


def resumed(folder, make, steps, saving, **options):
    """What is trained on after resuming from each of `steps`."""
    fit(make(), checkpoints=saver(folder, **saving), **options)
    return [fit(make(), ckpt_path=folder / f"{step}.ckpt", **options).trained for step in steps]


def plain(kind=DataLoader, **options):
    return kind(range(COUNT), batch_sampler=sampler(), **options)


EVERY_STEP, EPOCH_END = {"every_n_train_steps": 1}, {"save_on_train_epoch_end": True}


@pytest.mark.parametrize("limit", [None, 3])
@pytest.mark.parametrize(
    "options",
    [{}, {"num_workers": 1}, {"num_workers": 1, "persistent_workers": True}, {"num_threads": 2}],
)
def test_fit(limit, options):
    assert fit(loader(**options), limit_train_batches=limit).trained == exact(EPOCHS, limit)


@pytest.mark.parametrize("workers", [0, 1])
def test_resume_mid_epoch(folder, workers):
    steps = 2, STEPS + 1, 2 * STEPS - 1
    runs = resumed(folder, lambda: loader(num_workers=workers), steps, EVERY_STEP)
    assert runs == [exact(EPOCHS)[step:] for step in steps]


def test_resume_mid_epoch_with_limited_batches(folder):
    with pytest.warns(UserWarning, match="Unless you limit the batches on purpose"):
        runs = resumed(folder, loader, [4], EVERY_STEP, limit_train_batches=3)
    assert runs == [exact(EPOCHS, 3)[4:]]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("saving", [EVERY_STEP, EPOCH_END], ids=["last step", "epoch end"])
def test_resume_at_a_last_step_or_an_epochs_end(folder, saving, workers):
    steps = STEPS, 2 * STEPS
    runs = resumed(folder, lambda: loader(num_workers=workers), steps, saving)
    assert runs == [exact(EPOCHS)[step:] for step in steps]


def test_resume_under_max_steps_is_exact_or_warns(folder):
    options = {"max_steps": 12, "max_epochs": -1}
    runs = resumed(folder / "steps", loader, [STEPS], EVERY_STEP, **options)
    assert runs == [exact(EPOCHS)[STEPS:12]]
    with pytest.warns(UserWarning, match="leaves epoch 1 unfinished"):
        resumed(folder / "epochs", loader, [STEPS], EPOCH_END, **options)


def test_a_resume_that_lightning_miscounts_warns(folder):
    fit(loader(), checkpoints=saver(folder, **EVERY_STEP))
    with pytest.warns(UserWarning, match="leaves epoch 0 unfinished"):
        fit(loader(2 * BATCH_SIZE), ckpt_path=folder / "2.ckpt")


def test_resume_with_buckets_and_a_random_transform(folder):
    def make():
        buckets = BucketSampler(range(COUNT), 100)
        return Loader(range(COUNT), sampler=buckets, random_transform=jitter)

    straight = make()
    expected = [batch for _ in range(EPOCHS) for batch in listed(straight)]
    steps = 2, len(straight), len(straight) + 1
    assert resumed(folder, make, steps, EVERY_STEP) == [expected[step:] for step in steps]


def test_validate():
    model = Validating()
    trainer().validate(model, loader(shuffle=False), verbose=False)
    assert model.validated == exact(1, shuffle=False)
    assert of_all_ranks(model.validated) == list(range(COUNT))


def test_predict():
    direct = loader(shuffle=False, transform=lambda record: record + 100, num_threads=1)
    expected = [[record + 100 for record in batch] for batch in exact(1, shuffle=False)]
    assert trainer().predict(Recorder(), direct) == expected
    assert trainer().predict(Recorder(), Data()) == expected


def test_predict_with_a_random_transform():
    given, same = (loader(shuffle=False, random_transform=jitter) for _ in range(2))
    assert trainer().predict(Recorder(), given) == listed(same)


@pytest.mark.parametrize("reload", [0, 1])
def test_a_data_module_that_validates_and_reloads(reload):
    model = fit(Data(), Validating, reload_dataloaders_every_n_epochs=reload)
    whole = exact(1, shuffle=False)
    assert model.trained == exact(EPOCHS)
    assert model.validated == whole[:2] + whole * EPOCHS  # The sanity check comes first.


@pytest.mark.parametrize("reload", [0, 1])
@pytest.mark.parametrize(("interval", "steps"), [(1.0, [STEPS]), (2, [4, STEPS + 2])])
def test_resume_after_validation(folder, interval, steps, reload):
    options = {"val_check_interval": interval, "reload_dataloaders_every_n_epochs": reload}
    saving = {"save_on_train_epoch_end": False}
    runs = resumed(folder, Data, steps, saving, model=Validating, **options)
    assert runs == [exact(EPOCHS)[step:] for step in steps]


def test_a_loader_made_before_the_ranks_start():
    assert fit(MADE_BEFORE_THE_RANKS).trained == exact(EPOCHS)


@one_rank
def test_a_loader_made_before_the_ranks_are_forked(folder):
    class Reporting(Recorder):
        def on_train_end(self):
            (folder / f"{self.global_rank}.json").write_text(json.dumps(self.trained))

    batches, environment = loader(4), os.environ.copy()
    assert len(batches) == 10
    fit(batches, Reporting, devices=2, strategy="ddp_fork", max_epochs=1)
    os.environ.clear()
    os.environ.update(environment)
    for rank in range(2):
        expected = list(Sampler(COUNT, 4, rank=rank, world_size=2))
        assert json.loads((folder / f"{rank}.json").read_text()) == expected


def test_workers_are_seeded_by_lightning(monkeypatch):
    monkeypatch.setenv("PL_SEED_WORKERS", "1")
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")

    def seeds():
        torch.manual_seed(0)
        batches = loader(num_workers=1, transform=lambda _: torch.initial_seed() % 10**9)
        return batches, fit(batches, max_epochs=1).trained[0][0]

    batches, seeded = seeds()
    monkeypatch.delenv("PL_SEED_WORKERS")
    assert batches.worker_init_fn is not None
    assert seeded != seeds()[1]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_batch_sampler_with_limited_batches(workers):
    model = fit(plain(num_workers=workers), limit_train_batches=3, use_distributed_sampler=False)
    assert model.trained == exact(EPOCHS, 3)


def test_a_batch_sampler_resumes_at_an_epochs_end(folder):
    runs = resumed(folder, plain, [STEPS], EPOCH_END, use_distributed_sampler=False)
    assert runs == [exact(EPOCHS)[STEPS:]]


def test_a_batch_sampler_with_workers_is_refused_on_resuming(folder):
    with pytest.raises(RuntimeError, match="use laymap's Loader"):
        resumed(
            folder, lambda: plain(num_workers=1), [STEPS], EPOCH_END, use_distributed_sampler=False
        )


@two_ranks
def test_a_batch_sampler_is_not_sharded_again():
    with pytest.raises(ValueError, match="use_distributed_sampler=False"):
        fit(plain())


def test_torchdata_with_workers_warns_of_the_epoch_that_it_skips(folder):
    def make():
        return plain(StatefulDataLoader, num_workers=1)

    with pytest.warns(UserWarning, match="leaves epoch 1 unfinished"):
        resumed(folder, make, [STEPS], EVERY_STEP, use_distributed_sampler=False)


def test_a_shorter_cycled_loader_is_refused_on_resuming(folder):
    def make():
        return [loader(), Loader(range(16), BATCH_SIZE)]

    with pytest.raises(ValueError, match="shorter loader"):
        resumed(folder, make, [4], EVERY_STEP)


def test_overfitting_is_refused():
    with pytest.raises(TypeError, match="shuffle=False and limit_train_batches"):
        fit(loader(), overfit_batches=1)


def test_fabric_gives_exact_epochs_and_refuses_to_restart_them():
    fabric, later = lightning.Fabric(**RANKS), loader()
    fabric.launch()
    batches = fabric.setup_dataloaders(loader())
    assert listed(batches) + listed(batches) == exact(2)
    later.load_state_dict(later.state_dict() | {"epoch": 1, "position": 8})
    with pytest.raises(ValueError, match="setup_dataloaders"):
        next(iter(fabric.setup_dataloaders(later)))
