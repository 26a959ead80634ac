"""The transformers `Trainer`, given a loader by `get_train_dataloader`."""

import pytest
import torch
import transformers

from laymap.integrations.torch import Loader
from tests.integrations.frameworks.ranks import (
    BATCH_SIZE,
    COUNT,
    STEPS,
    WORLD_SIZE,
    barrier,
    exact,
    jitter,
    loader,
)

EPOCHS = 3


class Recorder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.trained = []

    def forward(self, records):
        self.trained.append(records.tolist())
        return {"loss": (self.weight * records.sum()).sum()}


def named(**options):
    return loader(transform=lambda record: {"records": record}, **options)


def train(folder, batches, resume_at=None, prepare=False, **options):
    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return self.accelerator.prepare(batches) if prepare else batches

    arguments = transformers.TrainingArguments(
        folder,
        use_cpu=True,
        num_train_epochs=EPOCHS,
        save_steps=1,
        save_strategy="no" if resume_at else "steps",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **options,
    )
    assert arguments.world_size == WORLD_SIZE
    model = Recorder()
    Trainer(model, arguments).train(resume_at and str(folder / f"checkpoint-{resume_at}"))
    barrier()
    return model.trained


@pytest.mark.parametrize("prepare", [False, True])
@pytest.mark.parametrize("workers", [0, 1])
def test_resume_mid_epoch(folder, workers, prepare):
    assert train(folder, named(num_workers=workers), prepare=prepare) == exact(EPOCHS)
    for step in 2, STEPS + 1, 2 * STEPS - 1:
        resumed = train(folder, named(num_workers=workers), step, prepare)
        assert resumed == exact(EPOCHS)[step:]


def test_resume_mid_epoch_with_accumulation(folder):
    assert train(folder, named(), gradient_accumulation_steps=2) == exact(EPOCHS)
    for step, batches in (1, 2), (3, STEPS), (5, STEPS + 4):
        resumed = train(folder, named(), step, gradient_accumulation_steps=2)
        assert resumed == exact(EPOCHS)[batches:]


def test_resume_at_an_epochs_end(folder):
    train(folder, named())
    for step in STEPS, 2 * STEPS:
        assert train(folder, named(), step) == exact(EPOCHS)[step:]


@pytest.mark.parametrize("workers", [0, 1])
def test_resume_with_a_random_transform_and_skipped_records(folder, workers):
    def augment(record, generator):
        return {"records": jitter(record, generator) // (record % 9 > 0)}

    def make():
        options = {"random_transform": augment, "on_error": "skip", "num_workers": workers}
        return Loader(range(COUNT), BATCH_SIZE, **options)

    straight = train(folder, make())
    assert train(folder, make(), STEPS + 2) == straight[STEPS + 2 :]
