import subprocess
import sys

import pytest

from laymap.formats import recordio
from tests.support import peer

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("error")]

# Unequal, and ending in the NUL bytes that a fixed-width array of strings would lose.
PAYLOADS = [b"%d" % number + b"\0" * (number % 3) for number in range(50)]

IN_WORKER_PROCESSES = """
import sys
import grain
from absl import flags
from laymap.formats import recordio

flags.FLAGS.mark_as_parsed()
dataset = grain.MapDataset.source(recordio.open(sys.argv[1])).batch(8, batch_fn=list)
batches = dataset.to_iter_dataset().mp_prefetch(grain.MultiprocessingOptions(num_workers=2))
print([bytes(record) for batch in batches for record in batch])
"""


@pytest.fixture
def grain():
    return peer("grain")


@pytest.fixture
def path(tmp_path):
    with recordio.Writer(tmp_path / "set.rec") as out:
        for payload in PAYLOADS:
            out.write(payload)
    return tmp_path / "set.rec"


def test_threads_read_shuffled_batches_of_records(grain, path):
    dataset = grain.MapDataset.source(recordio.open(path)).shuffle(seed=0).batch(8, batch_fn=list)
    seen = [bytes(record) for batch in dataset.to_iter_dataset() for record in batch]
    assert seen != PAYLOADS
    assert sorted(seen) == sorted(PAYLOADS)


def test_images_are_a_source(grain, tmp_path):
    with recordio.Writer(tmp_path / "images.rec") as out:
        for label, body in enumerate(PAYLOADS):
            out.write(recordio.pack_image(body, label))
    source = grain.MapDataset.source(recordio.open_images(tmp_path / "images.rec"))
    batches = source.batch(8, batch_fn=list).to_iter_dataset()
    seen = [(label, bytes(body)) for batch in batches for body, label in batch]
    assert seen == list(enumerate(PAYLOADS))


def test_worker_processes_read_every_record(grain, path):
    command = [sys.executable, "-c", IN_WORKER_PROCESSES, path]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=120)
    assert printed.stdout.strip() == repr(PAYLOADS)


def test_a_checkpoint_fits_the_same_file_opened_again(grain, path):
    def start():
        sampler = grain.samplers.IndexSampler(len(PAYLOADS), shuffle=True, num_epochs=1, seed=0)
        return iter(grain.DataLoader(data_source=recordio.open(path), sampler=sampler))

    first, resumed = start(), start()
    next(first)
    resumed.set_state(first.get_state())
    rest = list(map(bytes, resumed))
    assert len(rest) == len(PAYLOADS) - 1
    assert rest == list(map(bytes, first))
