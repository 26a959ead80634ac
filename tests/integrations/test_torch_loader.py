"""The loader's options, in one process. `frameworks/` has it on ranks and under frameworks."""

import itertools
import pickle
import threading

import numpy as np
import pytest

from laymap import BucketSampler, FormatError, LimitError, Sampler
from laymap.formats import recordio
from tests.support import peer

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("error")]

WORKERS = {"num_workers": 2, "multiprocessing_context": "fork"}
everywhere = pytest.mark.parametrize(
    "where", [{}, {"num_threads": 2}, WORKERS], ids=["inline", "threads", "workers"]
)


@pytest.fixture
def data():
    return peer("torch.utils.data")


@pytest.fixture
def ours(data):
    return peer("laymap.integrations.torch")


@pytest.fixture
def damaged(tmp_path):
    """Twenty records, each its position as one byte, with keys from 100. Record 7 is damaged."""
    with recordio.Writer(tmp_path / "set.rec") as out:
        for position in range(20):
            out.write(bytes([position]), key=100 + position)
    with open(tmp_path / "set.rec", "r+b") as file:
        file.seek(7 * 12)
        file.write(b"oops")
    return recordio.open(tmp_path / "set.rec")


class Utterances:
    """A dataset with the optional members of a record set."""

    ragged = True

    def __init__(self, count, log=None):
        self.keys = np.array([f"utt{position}" for position in range(count)])
        self.log = log

    def __len__(self):
        return len(self.keys)

    def __getitem__(self, position):
        self.note("read", [position])
        return np.full(2, position, np.float32)

    def prefetch(self, positions):
        self.note("prefetch", positions)

    def note(self, what, positions):
        if self.log:
            with open(self.log, "a") as file:
                file.write("".join(f"{what} {position}\n" for position in positions))


def listed(batches, limit=None):
    return [batch.tolist() for batch in itertools.islice(batches, limit)]


def flat(batches):
    return [number for batch in batches for number in batch.data.tolist()]


def noise(record, generator):
    return record + generator.random()


def failing(bad):
    return lambda record: 1 // (record not in bad) * record


class TestOptions:
    def test_a_sampler_of_ones_own_is_followed_and_moved(self, ours):
        sampler = BucketSampler(range(20), 40)
        loader = ours.Loader(range(20), sampler=sampler)
        assert listed(loader) == list(BucketSampler(range(20), 40))
        assert sampler.epoch == loader.sampler.epoch == 1

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({}, "needs a batch_size or a sampler"),
            ({"sampler": Sampler(4, 2), "batch_size": 2, "seed": 0}, "leave out seed, batch_size"),
            ({"sampler": Sampler(5, 2)}, "for 5 records, and the dataset has 4"),
            ({"sampler": [[0, 1]]}, "only laymap's samplers"),
            ({"batch_sampler": Sampler(4, 2)}, "takes one as sampler="),
            ({"batch_size": 2, "num_threads": 1, "num_workers": 1}, "not both"),
            ({"batch_size": 2, "on_error": "ignore"}, "'raise' or 'skip'"),
            ({"batch_size": 2, "ragged": True, "collate_fn": list}, "would ignore it"),
        ],
    )
    def test_conflicts_are_named(self, ours, options, message):
        with pytest.raises((TypeError, ValueError), match=message):
            ours.Loader(range(4), **options)

    def test_it_pickles_where_it_stands(self, ours):
        loader = ours.Loader(range(9), 2, random_transform=noise)
        listed(loader)
        assert listed(pickle.loads(pickle.dumps(loader))) == listed(loader)

    @pytest.mark.parametrize("options", [{}, {"on_error": "skip"}])
    def test_its_dataset_and_sampler_serve_as_the_given_ones(self, ours, options):
        dataset = Utterances(5)
        loader = ours.Loader(dataset, 2, **options)
        loader.dataset.name = "five"
        assert (len(loader.dataset), loader.dataset[3][0], loader.dataset.keys[1]) == (5, 3, "utt1")
        assert (dataset.name, loader.batch_size) == ("five", 2)
        assert list(loader.sampler) == list(Sampler(5, 2))


class TestDatasets:
    def test_getitems_may_be_none(self, ours):
        class Plain(list):
            __getitems__ = None

        assert listed(ours.Loader(Plain([5, 6]), 2, shuffle=False)) == [[5, 6]]

    def test_a_tensors_own_gather_is_not_ours(self, ours):
        rows = peer("torch").eye(2)
        assert listed(ours.Loader(rows, 2, shuffle=False)) == [rows.tolist()]

    def test_a_wrapper_that_forwards_attributes_keeps_its_items(self, ours, damaged):
        class Lengths:
            __getitems__ = None

            def __getattr__(self, name):
                return getattr(damaged, name)

            def __len__(self):
                return 2

            def __getitem__(self, position):
                return len(damaged[position])

        assert listed(ours.Loader(Lengths(), 2)) == [[1, 1]]

    def test_a_declaration_of_ragged_items_holds_through_wrappers(self, ours, data):
        def kind(dataset, **options):
            return type(next(iter(ours.Loader(dataset, 2, **options)))).__name__

        both = data.Subset(data.ConcatDataset([Utterances(3), Utterances(3)]), [1, 4])
        assert kind(Utterances(3)) == kind(both) == "Packed"
        assert kind(both, ragged=False) == kind(both, transform=np.negative) == "Tensor"
        assert kind(both, transform=np.negative, ragged=True) == "Packed"

    def test_a_dataset_may_declare_some_fields(self, ours):
        class Fields(list):
            ragged = ("audio",)

        (batch,) = ours.Loader(Fields([{"audio": np.ones(2), "speaker": np.ones(2)}]), 1)
        assert (type(batch["audio"]), batch["speaker"].shape) == (ours.Packed, (1, 2))

    @everywhere
    @pytest.mark.parametrize("wrapped", [False, True])
    def test_records_are_prefetched_once_a_few_batches_ahead(
        self, ours, data, tmp_path, where, wrapped
    ):
        log = tmp_path / "log"
        dataset = Utterances(60, log)
        if wrapped:
            dataset = data.Subset(data.ConcatDataset([Utterances(4), dataset]), range(63, 3, -1))
        running = iter(ours.Loader(dataset, 2, **where))
        first = set(flat([next(running)]))
        assert 4 <= log.read_text().count("prefetch") <= 20
        list(running)
        events = log.read_text().splitlines()
        later = sorted(set(range(60)) - first)
        assert sorted(int(event.split()[1]) for event in events if "prefetch" in event) == later
        if not where:  # Workers and threads may overtake each other.
            leads = [events.index(f"read {p}") - events.index(f"prefetch {p}") for p in later]
            assert min(leads) >= 4


class TestThreads:
    def test_they_make_batches_side_by_side_and_give_them_in_order(self, ours):
        both = threading.Barrier(2, timeout=30)

        def meet(samples):
            both.wait()
            return samples

        assert list(ours.Loader(range(24), 4, num_threads=2, collate_fn=meet)) == list(
            Sampler(24, 4)
        )

    def test_nothing_is_copied_between_them(self, ours):
        rows = np.ones((4, 3))
        (batch,) = ours.Loader(rows, 4, num_threads=2, collate_fn=list)
        assert np.shares_memory(batch[0], rows)

    def test_the_state_is_the_loops(self, ours):
        loader, resumed = (ours.Loader(range(37), 4, num_threads=threads) for threads in (3, 1))
        seen = listed(loader, 3)
        resumed.load_state_dict(loader.state_dict())
        assert seen + listed(resumed) == list(Sampler(37, 4))

    def test_they_end_when_a_loop_is_left(self, ours):
        loader = ours.Loader(range(1000), 2, num_threads=2, collate_fn=lambda _: current())
        current = threading.current_thread
        thread = next(iter(loader))
        thread.join(30)
        assert not thread.is_alive()


class TestRandomTransform:
    @everywhere
    def test_it_is_the_same_after_a_resume_with_other_batches_and_ranks(self, ours, where):
        def make(batch_size, **options):
            return ours.Loader(range(24), batch_size, random_transform=noise, **options)

        straight, stopped = make(24), make(5, **where)
        expected = flat(straight) + flat(straight)
        seen = flat(stopped) + flat(itertools.islice(stopped, 2))
        ranks = [make(3, rank=rank, world_size=2, **where) for rank in range(2)]
        for loader in ranks:
            loader.load_state_dict(stopped.state_dict())
        assert seen + flat(itertools.chain(*zip(*ranks, strict=True))) == expected

    def test_every_seed_epoch_and_draw_has_its_own_numbers(self, ours):
        options = {"transform": lambda _: 0, "random_transform": noise, "shuffle": False}
        loaders = [ours.Loader(range(9), 4, seed=seed, **options) for seed in (-1, 0, 1)]
        assert len({number for loader in loaders * 2 for number in flat(loader)}) == 54

    def test_a_skipped_record_leaves_the_others_numbers_alone(self, ours):
        options = {"random_transform": noise, "on_error": "skip"}
        whole, holed = (
            flat(ours.Loader(range(9), 9, transform=failing(bad), **options)) for bad in ([], [4])
        )
        assert holed == [number for number in whole if int(number) != 4]


class TestErrors:
    @everywhere
    def test_damage_names_the_record_and_its_key(self, ours, damaged, where):
        with pytest.raises(FormatError, match=r"in reading record 7 \(key 107\)"):
            list(ours.Loader(damaged, 8, **where))

    @everywhere
    def test_a_transforms_error_keeps_its_type_and_names_the_record(self, ours, data, where):
        subset, transform = data.Subset(Utterances(9), [8, 5, 2]), failing([5])
        with pytest.raises(ZeroDivisionError, match=r"in transforming record 1 \(key 'utt5'\)"):
            list(ours.Loader(subset, 3, transform=lambda row: transform(row[0]), **where))

    def test_a_dataset_without_keys_by_position_gives_the_position_alone(self, ours):
        with pytest.raises(ZeroDivisionError, match=r"in transforming record 1$"):
            list(ours.Loader({0: 3, 1: 4}, 2, transform=failing([4])))

    def test_stop_iteration_in_a_transform_does_not_end_the_epoch(self, ours):
        with pytest.raises(RuntimeError, match="StopIteration"):
            list(ours.Loader(range(4), 2, transform=lambda _: next(iter(()))))

    def test_a_prefetch_that_fails_is_not_an_earlier_batchs_error(self, ours):
        dataset = Utterances(8)
        dataset.prefetch = lambda positions: 1 // 0
        assert len(list(ours.Loader(dataset, 2))) == 4

    @everywhere
    def test_skipped_records_are_counted_and_logged(self, ours, damaged, caplog, where):
        loader = ours.Loader(damaged, 8, on_error="skip", **where)
        assert sorted(flat(loader)) == [position for position in range(20) if position != 7]
        assert loader.skipped == 1
        assert [message.split(": ")[:2] for message in caplog.messages] == [
            ["skipped record 7 (key 107)", "FormatError"]
        ]

    def test_a_batch_that_fails_whole_gets_a_stand_in_unless_evaluating(self, ours):
        def epoch(**options):
            return flat(
                ours.Loader(range(9), 1, transform=failing([4]), on_error="skip", **options)
            )

        assert epoch(shuffle=False) == [0, 1, 2, 3, 5, 6, 7, 8]
        assert (len(epoch()), sorted(set(epoch()))) == (9, epoch(shuffle=False))

    @pytest.mark.parametrize("shuffle", [False, True])
    @pytest.mark.parametrize(("count", "sound"), [(9, 3), (3000, 3), (3000, 10**9)])
    def test_skipping_stops_when_most_records_fail(self, ours, count, sound, shuffle):
        bad = {record for record in range(count) if (record + 1) % sound}
        loader = ours.Loader(
            range(count), 4, transform=failing(bad), on_error="skip", shuffle=shuffle
        )
        with pytest.raises(LimitError, match=r"most records fail.*ZeroDivisionError"):
            list(loader)
        assert loader.skipped <= 100


def test_an_empty_matrix_packs_with_matrices_of_any_one_width(ours):
    empty, frames = np.zeros((0, 0), np.float32), np.ones((2, 40), np.float32)
    packed = ours.collate([empty, frames, empty], ragged=True)
    assert (packed.lengths.tolist(), packed.padded().shape) == ([0, 2, 0], (3, 2, 40))
    for samples, ragged in (([empty, frames, frames[:, :3]], True), ([empty, frames], False)):
        with pytest.raises(ValueError, match="differ in shape"):
            ours.collate(samples, ragged=ragged)
