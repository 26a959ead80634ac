"""What the scenarios share. It is also the pytest plugin that joins the ranks."""

import datetime
import itertools
import os
import re
from pathlib import Path

import pytest
import torch.distributed as distributed

from laymap import Sampler
from laymap.integrations.torch import Loader
from laymap.integrations.torch.process_group import pause_before_fork

RANK, WORLD_SIZE = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
COUNT = 37
BATCH_SIZE = 8 // WORLD_SIZE
STEPS = 5
"""In an epoch, on either number of ranks. The last is short, and unequal on two."""

MADE_BEFORE_THE_RANKS = Loader(range(COUNT), BATCH_SIZE)

one_rank = pytest.mark.skipif(WORLD_SIZE > 1, reason="needs one rank")
two_ranks = pytest.mark.skipif(WORLD_SIZE == 1, reason="needs two ranks")


def loader(batch_size=BATCH_SIZE, **options):
    return Loader(range(COUNT), batch_size, **options)


def sampler(**options):
    return Sampler(COUNT, BATCH_SIZE, rank=RANK, world_size=WORLD_SIZE, **options)


def exact(epochs, limit=None, **options):
    """This rank's batches from an uninterrupted sampler, at most `limit` of each epoch."""
    source = sampler(**options)
    return [batch for _ in range(epochs) for batch in list(source)[:limit]]


def listed(batches, limit=None):
    return [batch.tolist() for batch in itertools.islice(batches, limit)]


def of_all_ranks(batches):
    """The sorted records of every rank's batches."""
    gathered = [batches] * WORLD_SIZE
    if WORLD_SIZE > 1:
        distributed.all_gather_object(gathered, batches)
    return sorted(record for batches in gathered for batch in batches for record in batch)


def jitter(record, generator):
    return int(record) * 1000 + int(generator.integers(1000))


def barrier():
    if WORLD_SIZE > 1:
        distributed.barrier()


@pytest.fixture(scope="session", autouse=True)
def process_group():
    if WORLD_SIZE > 1:
        distributed.init_process_group("gloo", timeout=datetime.timedelta(seconds=120))
        os.register_at_fork(before=pause_before_fork)  # For the workers of torch's own loaders.
    yield
    barrier()


@pytest.fixture
def folder(request):
    """A scenario's folder, which is the same on all ranks."""
    path = Path(os.environ["LAYMAP_SCENARIO_FOLDER"], re.sub(r"\W", "-", request.node.nodeid))
    path.mkdir(exist_ok=True)
    return path
