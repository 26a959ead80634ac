import collections
import itertools
import operator
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

from laymap import Sampler, open_records
from laymap.formats import recordio, safetensors
from laymap.layout import Layout, array, layout, padding, u8
from tests.support import peer

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("error")]

SPLITS_A_RECORD = bytes.fromhex("0a23d7ce")
PAYLOADS = [b"", b"abcd" + SPLITS_A_RECORD + b"e", *(b"%d" % n * (1 + n % 4) for n in range(35))]

WRITE_TO_WEIGHTS = """
import sys
from laymap.formats import safetensors
from laymap.integrations.torch import tensors

def private_kib():
    return int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0])

arrays = safetensors.open(sys.argv[1])
before = private_kib()
weights = tensors(arrays)["weights"]
weights[:1000] += 1
assert weights.sum() == 1000 and not arrays["weights"].any()
print(private_kib() - before)
"""


@pytest.fixture
def torch():
    return peer("torch")


@pytest.fixture
def ours(torch):
    return peer("laymap.integrations.torch")


@pytest.fixture
def records(tmp_path):
    with recordio.Writer(tmp_path / "set.rec") as out:
        for payload in PAYLOADS:
            out.write(payload)
    return recordio.open(tmp_path / "set.rec")


@pytest.fixture
def images(tmp_path):
    with recordio.Writer(tmp_path / "images.rec") as out:
        for label, body in enumerate(PAYLOADS):
            out.write(recordio.pack_image(body, label))
    return recordio.open_images(tmp_path / "images.rec")


def unpacked(batch):
    return [item.numpy().tobytes() for item in batch]


def listed(batches):
    return [batch.tolist() for batch in batches]


class TestCollate:
    @pytest.mark.parametrize("kind", [bytes, memoryview, lambda b: np.frombuffer(b, np.uint8)])
    @pytest.mark.parametrize("payloads", [[b"ab\0", b"", b"c"], [b"ab", b"cd"], [b""]])
    def test_raw_bytes_are_packed_even_when_equally_long(self, ours, kind, payloads):
        batch = ours.collate([kind(payload) for payload in payloads])
        assert isinstance(batch, ours.Packed)
        assert unpacked(batch) == payloads

    @pytest.mark.parametrize("library", ["numpy", "torch"])
    def test_a_batchs_type_never_depends_on_its_lengths(self, ours, library):
        def collated(*shapes, ragged=False):
            samples = [{"audio": peer(library).ones(shape)} for shape in shapes]
            return ours.collate(samples, ragged)["audio"]

        assert collated((2, 3), (2, 3)).shape == (2, 2, 3)
        assert collated((2, 3), (2, 3), ragged=["audio"]).lengths.tolist() == [2, 2]
        assert collated((2, 3), (4, 3), ragged=True).data.shape == (6, 3)
        with pytest.raises(ValueError, match=r"\(2, 3\) and \(4, 3\); pass ragged=\['audio'\]"):
            collated((2, 3), (4, 3))
        with pytest.raises(ValueError, match=r"field 'audio' differ in shape.*use a transform"):
            collated((2, 3), (2, 4), ragged=True)

    @pytest.mark.parametrize("ragged", [["0.x"], "0.x", ["0.0"], [0], True])
    def test_ragged_fields_are_named_by_key_or_index(self, ours, ragged):
        point = collections.namedtuple("point", "x")
        (x,), label, other = ours.collate([(point(np.ones(2)), np.int8(3), np.ones(2))], ragged)
        assert (type(x), label.tolist()) == (ours.Packed, [3])
        assert isinstance(other, ours.Packed) == (ragged is True)

    def test_ragged_lists(self, ours):
        samples = [{"ids": [], "texts": [b"a", b"bc"]}, {"ids": [4, 5], "texts": [b"d"]}]
        batch = ours.collate(samples, True)
        assert listed(batch["ids"]) == [[], [4, 5]]
        assert list(map(unpacked, batch["texts"])) == [[b"a", b"bc"], [b"d"]]
        with pytest.raises(ValueError, match=r"differ in length: 0 and 2; pass ragged=\['ids'\]"):
            ours.collate(samples)

    def test_a_field_that_only_some_samples_have_is_refused(self, ours):
        with pytest.raises(ValueError, match=r"differ in their keys.*'extra'"):
            ours.collate([{"a": 1}, {"a": 1, "extra": 2}])

    def test_samples_that_are_stacked_already_are_copied(self, ours):
        rows = np.ones((2, 3), np.uint8)
        assert ours.collate(rows).add_(1).tolist() == (rows + 1).tolist() == [[2] * 3] * 2

    def test_a_batch_owns_its_memory_in_native_order(self, ours):
        stored = np.frombuffer(b"\0\1\0\2", ">i2")
        batch = ours.collate([stored])
        batch += 1
        assert (batch.tolist(), stored.tolist()) == ([[2, 3]], [1, 2])

    def test_fields_are_collated_apart(self, ours):
        point = collections.namedtuple("point", "x y")
        samples = [{"at": point(n, [np.uint64(2**63 + n)]), "name": f"n{n}"} for n in range(2)]
        batch = ours.collate(samples)
        assert batch["name"] == ["n0", "n1"]
        assert batch["at"].x.tolist() == [0, 1]
        assert batch["at"].y[0].tolist() == [2**63, 2**63 + 1]

    def test_labels_of_mixed_kinds_keep_their_values(self, ours):
        assert ours.collate([1, 2.5]).tolist() == [1, 2.5]
        with pytest.raises(ValueError, match="differ in shape"):
            ours.collate([1.5, np.ones(2, np.float32)])

    def test_a_packed_batch(self, ours, torch):
        batch = pickle.loads(pickle.dumps(ours.collate([b"\1\2", b"", b"\3"])))
        assert (len(batch), batch.lengths.tolist()) == (3, [2, 0, 1])
        assert (batch[0].tolist(), batch[-1].tolist()) == ([1, 2], [3])
        assert batch.padded(9).tolist() == [[1, 2], [9, 9], [3, 9]]
        assert batch.to(torch.float32)[0].dtype == torch.float32
        with pytest.raises(IndexError):
            batch[3]


class TestTorchsOwnLoaders:
    @pytest.mark.parametrize("start", [None, "fork", "spawn", "forkserver"])
    def test_records_and_images_are_datasets(self, ours, torch, records, images, start):
        both = torch.utils.data.StackDataset(records, images)
        loader = torch.utils.data.DataLoader(
            both,
            batch_sampler=Sampler(len(both), 8),
            collate_fn=ours.collate,
            num_workers=1 if start else 0,
            multiprocessing_context=start,
        )
        for (raw, (bodies, labels)), batch in zip(loader, Sampler(len(both), 8), strict=True):
            assert labels.tolist() == batch
            assert unpacked(raw) == unpacked(bodies) == [PAYLOADS[p] for p in batch]

    def test_threads_share_one_dataset(self, ours, records):
        def epoch(seed):
            return sorted(item for b in ours.Loader(records, 3, seed=seed) for item in unpacked(b))

        with ThreadPoolExecutor(8) as threads:
            assert list(threads.map(epoch, range(16))) == [sorted(PAYLOADS)] * 16

    @pytest.mark.parametrize("workers", [0, 2])
    @pytest.mark.parametrize("taken", [0, 1, 4, 5, 6])
    def test_torchdata_resumes_the_sampler(self, torch, workers, taken):
        warnings.filterwarnings("ignore", ".*set_vital")  # torchdata's own call to torch.

        def start():
            return peer("torchdata.stateful_dataloader").StatefulDataLoader(
                list(range(37)), batch_sampler=Sampler(37, 8), num_workers=workers
            )

        loader, resumed, sampler = start(), start(), Sampler(37, 8)
        seen = listed(itertools.islice(loader, taken))
        resumed.load_state_dict(loader.state_dict())
        seen += listed(resumed) + listed(resumed)
        assert seen == [batch for _ in range(2 if taken <= 5 else 3) for batch in sampler]


class TestLoader:
    @pytest.mark.parametrize("start", [None, "fork", "spawn"])
    def test_records_come_packed_in_the_samplers_order(self, ours, records, start):
        options = {"num_workers": 1, "multiprocessing_context": start} if start else {}
        loader = ours.Loader(records, 8, seed=3, rank=1, world_size=2, **options)
        sampler = Sampler(len(records), 8, seed=3, rank=1, world_size=2)
        assert len(loader) == len(sampler)
        assert list(map(unpacked, loader)) == [[PAYLOADS[p] for p in batch] for batch in sampler]

    def test_the_transform_runs_in_the_workers(self, ours, torch, images):
        def transform(sample):
            return sample[1], torch.utils.data.get_worker_info().id

        options = {"num_workers": 2, "multiprocessing_context": "fork"}
        loader = ours.Loader(images, 20, transform=transform, shuffle=False, **options)
        labels, workers = map(torch.cat, zip(*loader, strict=True))
        assert labels.tolist() == list(range(37))
        assert workers.tolist() == [0] * 20 + [1] * 17

    def test_a_collation_of_ones_own_gets_views(self, ours, records):
        (batch,) = ours.Loader(records, 100, collate_fn=list, shuffle=False)
        assert list(map(bytes, batch)) == PAYLOADS
        assert np.shares_memory(batch[5], records[5])

    @pytest.mark.parametrize("workers", [0, 2])
    @pytest.mark.parametrize("taken", [0, 1, 4, 5])
    @pytest.mark.parametrize("set_epoch", [False, True])
    def test_resuming_is_exact_although_workers_run_ahead(self, ours, workers, taken, set_epoch):
        loader, sampler = ours.Loader(range(37), 8, num_workers=workers), Sampler(37, 8)
        seen = listed(loader) + listed(itertools.islice(loader, taken))
        resumed = ours.Loader(range(37), 8, num_workers=2 - workers)
        resumed.load_state_dict(loader.state_dict())
        for epoch in range(resumed.sampler.epoch, 3):
            if set_epoch:
                resumed.sampler.set_epoch(epoch)
            seen += listed(resumed)
        assert seen == [batch for _ in range(3) for batch in sampler]

    def test_persistent_workers_follow_restarts_and_epochs(self, ours):
        loader = ours.Loader(range(37), 8, num_workers=2, persistent_workers=True)
        sampler = Sampler(37, 8)
        list(itertools.islice(loader, 4))
        assert listed(loader) + listed(loader) == list(sampler) + list(sampler)

    def test_a_batch_that_failed_is_not_counted(self, ours):
        loader = ours.Loader(
            [[1], [2], [], [4]], 1, transform=operator.itemgetter(0), shuffle=False
        )
        with pytest.raises(IndexError):
            list(loader)
        assert loader.state_dict()["position"] == 2

    @pytest.mark.parametrize("workers", [0, 2])
    def test_a_loop_can_carry_on_after_a_failed_batch(self, ours, workers):
        options = {"transform": operator.itemgetter(0), "shuffle": False, "num_workers": workers}
        loader = ours.Loader([[], [2], []], 1, **options)
        running = iter(loader)
        with pytest.raises(IndexError):
            next(running)
        assert (next(running).item(), loader.state_dict()["position"]) == (2, 2)
        with pytest.raises(IndexError):
            next(running)
        assert (list(running), loader.sampler.epoch) == ([], 1)

    @pytest.mark.parametrize("workers", [0, 1])
    @pytest.mark.parametrize("writable", [False, True])
    def test_large_arrays_are_stacked(self, ours, workers, writable):
        pictures = np.arange(4 * 128 * 128, dtype=">f4").reshape(4, 128, 128).transpose(0, 2, 1)
        pictures.flags.writeable = writable
        (batch,) = ours.Loader(pictures, 4, shuffle=False, num_workers=workers)
        assert np.array_equal(batch.numpy(), pictures)

    def test_batches_out_of_order_are_refused(self, ours):
        with pytest.raises(ValueError, match="in_order"):
            ours.Loader(range(4), 2, num_workers=2, in_order=False)

    def test_a_launched_process_needs_its_process_group(self, ours, monkeypatch):
        monkeypatch.setenv("WORLD_SIZE", "2")
        with pytest.raises(ValueError, match="WORLD_SIZE is 2"):
            list(ours.Loader(range(4), 2))


class TestTensors:
    @pytest.mark.parametrize("options", [{}, {"mmap": False}, {"writable": True}])
    def test_they_equal_upstreams_for_every_type(self, ours, torch, tmp_path, options):
        kinds = "bool uint8 int16 uint32 int64 float16 bfloat16 float64 float8_e4m3fn float8_e5m2"
        saved = {
            kind: torch.arange(6).view(2, 3).to(getattr(torch, kind)) for kind in kinds.split()
        }
        saved |= {"scalar": torch.tensor(2.0, dtype=torch.bfloat16), "empty": torch.ones(0, 3)}
        peer("safetensors.torch").save_file(saved, tmp_path / "model.safetensors")
        loaded = ours.tensors(safetensors.open(tmp_path / "model.safetensors", **options))
        torch.testing.assert_close(loaded, saved, rtol=0, atol=0)

    def test_layouts_that_torch_lacks_are_converted(self, ours):
        arrays = {
            "swapped": np.array([1, 2], ">i4"),
            "reversed": np.array([2, 1], ml_dtypes.bfloat16)[::-1],
            "field": np.array([(0, 1), (0, 2)], "u1, <i4")["f1"],
            "unaligned": np.frombuffer(bytearray(b"\0\1\0\2\0"), "<i2", offset=1),
        }
        assert listed(ours.tensors(arrays).values()) == [[1, 2]] * 4

    @pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
    def test_weights_are_not_copied_and_survive_a_write(self, ours, tmp_path):
        path = tmp_path / "model.safetensors"
        peer("safetensors.numpy").save_file({"weights": np.zeros(16 << 20, np.float32)}, path)
        command = [sys.executable, "-W", "error", "-c", WRITE_TO_WEIGHTS, path]
        assert int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout) < 4096


def test_frames_of_a_layout_are_collated_by_field(ours, tmp_path):
    @layout
    class Clip(Layout):
        label: int = u8()
        count: int = u8()
        samples: np.ndarray = array(np.int8, count)
        pad: None = padding(4)

    (tmp_path / "a.bin").write_bytes(bytes([7, 2, 1, 2, 9, 1, 5, 0]))
    clips = open_records(tmp_path / "a.bin", layout=Clip)
    (batch,) = ours.Loader(clips, 2, shuffle=False, ragged=["samples"])
    assert list(batch) == ["label", "count", "samples"] and batch["label"].tolist() == [7, 9]
    assert batch["samples"].padded().tolist() == [[1, 2], [5, 0]]
