"""What each kind of sampler promises, and what all of them do."""

import collections
import functools
import itertools
import json
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import assume, example, given, reject
from hypothesis import strategies as st

from laymap import BalancedSampler, BucketSampler, MixtureSampler, Sampler, WeightedSampler
from tests.sampling.support import assert_uniform, in_order

SEEDS, WORLD_SIZES, BATCH_SIZES = st.integers(-3, 3), st.integers(1, 5), st.integers(1, 9)
WEIGHTS = st.lists(st.sampled_from([0, 1e-3, 0.3, 1, 7]), min_size=1, max_size=60).filter(any)
LABELS = st.lists(st.integers(0, 6), min_size=1, max_size=80)
LENGTHS = st.lists(st.integers(0, 30) | st.floats(0, 30), max_size=120)
MAX_TOTALS = st.integers(30, 150)
MIXTURES = st.lists(st.tuples(st.integers(1, 40), st.integers(0, 4)), min_size=1, max_size=5)


def makers(kind, *arguments):
    return st.builds(functools.partial, st.just(kind), *arguments, seed=SEEDS)


def mixture(parts, *arguments, **options):
    return MixtureSampler(*zip(*parts, strict=True), *arguments, **options)


EXACT_ON_ANY_RANKS = st.one_of(
    makers(Sampler, st.integers(0, 200), BATCH_SIZES),
    makers(WeightedSampler, WEIGHTS, BATCH_SIZES, st.none() | st.integers(0, 200)),
    makers(BucketSampler, LENGTHS, MAX_TOTALS),
    makers(mixture, MIXTURES, BATCH_SIZES, st.none() | st.integers(1, 200)),
)
BALANCED = makers(BalancedSampler, LABELS, st.integers(1, 3), st.integers(1, 3))
ANY = EXACT_ON_ANY_RANKS | BALANCED

EXAMPLES = {
    "plain": lambda **options: Sampler(12, 4, **options),
    "weighted": lambda **options: WeightedSampler(range(12), 4, **options),
    "balanced": lambda **options: BalancedSampler(list("aabbbcccdddd"), 2, 2, **options),
    "bucket": lambda **options: BucketSampler([9, 2, 2, 9] * 3, 20, **options),
    "mixture": lambda **options: MixtureSampler([9, 3], [1, 1], 4, **options),
}


def ranks(make, world_size=1, state=None):
    """A sampler for each rank; Hypothesis tries another case if these are rightly refused."""
    try:
        samplers = [make(rank=rank, world_size=world_size) for rank in range(world_size)]
        for sampler in samplers if state else ():
            sampler.load_state_dict(json.loads(json.dumps(state)))
    except ValueError as error:
        reasons = "cannot give", "larger count", "classes is", "at least one weight"
        if any(reason in str(error) for reason in reasons):
            reject()
        raise
    return samplers


def stop_after(samplers, steps):
    """The records of some steps, and the state that a loop would save in the last."""
    running = list(map(iter, samplers))
    seen = in_order(itertools.islice(batches, steps) for batches in running)
    first, *others = (sampler.state_dict() for sampler in samplers)
    assert all(state == first for state in others)
    return seen, first


class TestEveryKind:
    @given(ANY, WORLD_SIZES)
    def test_ranks_get_len_batches_in_every_epoch_and_none_is_empty(self, make, world_size):
        samplers = ranks(make, world_size)
        steps = len(samplers[0])
        for sampler, _ in itertools.product(samplers, range(3)):
            batches = list(sampler.arrays())
            assert len(batches) == steps
            assert all(batch.dtype == np.int64 and len(batch) for batch in batches)

    @given(ANY, WORLD_SIZES, st.integers(0, 3))
    def test_the_order_depends_only_on_the_arguments_and_the_epoch(self, make, world_size, epoch):
        (alone,), samplers = ranks(make), ranks(make, world_size)
        whole = [in_order([alone]) for _ in range(epoch + 1)][-1]
        for sampler in samplers:
            sampler.set_epoch(epoch)
        shared = in_order(pickle.loads(pickle.dumps(samplers)))
        assert shared == (whole[: len(shared)] if make.func is BalancedSampler else whole)

    @given(ANY, WORLD_SIZES)
    @example(functools.partial(BucketSampler, [10] * 4 + [1] * 9, 30), 5)
    def test_a_resume_after_any_step_gives_the_same_batches(self, make, world_size):
        for rank, straight in enumerate(ranks(make, world_size)):
            states, batches = [], []
            for batch in straight:
                states.append(straight.state_dict())
                batches.append(batch)
            following = list(straight)
            for step, state in list(enumerate(states, 1))[-6:]:
                resumed = make(rank=rank, world_size=world_size, seed=99)
                resumed.load_state_dict(state)
                assert (list(resumed), list(resumed)) == (batches[step:], following)

    @given(EXACT_ON_ANY_RANKS, st.lists(st.tuples(WORLD_SIZES, st.integers(0, 9)), max_size=6))
    def test_a_chain_of_resumes_on_any_ranks_loses_and_repeats_nothing(self, make, chain):
        (straight,), state, seen = ranks(make), None, []
        for world_size, steps in chain:
            part, state = stop_after(ranks(make, world_size, state), steps)
            seen += part
        (last,) = ranks(make, 1, state)
        seen += in_order([last])
        assert seen == [p for _ in range(last.epoch) for p in in_order([straight])]

    @pytest.mark.parametrize("kind", EXAMPLES)
    def test_epochs_and_seeds_differ(self, kind):
        sampler = EXAMPLES[kind]()
        orders = list(sampler), list(sampler), list(EXAMPLES[kind](seed=1))
        assert len(set(map(str, orders))) == 3

    @pytest.mark.parametrize(("one", "other"), list(itertools.permutations(EXAMPLES, 2)))
    def test_a_state_of_another_kind_is_refused(self, one, other):
        with pytest.raises(ValueError, match=r"the state is of a \w+, and this is a"):
            EXAMPLES[one]().load_state_dict(EXAMPLES[other]().state_dict())

    @pytest.mark.parametrize(
        ("kind", "other"),
        [
            ("weighted", WeightedSampler(range(1, 13), 4)),
            ("balanced", BalancedSampler(list("aabbbcccdddd"), 4, 1)),
            ("bucket", BucketSampler([9, 2, 2, 9] * 3, 30)),
            ("mixture", MixtureSampler([9, 3], [2, 1], 4)),
        ],
    )
    def test_a_state_of_other_arguments_is_refused(self, kind, other):
        with pytest.raises(ValueError, match="other arguments"):
            EXAMPLES[kind]().load_state_dict(other.state_dict())

    @pytest.mark.parametrize(
        ("kind", "checksum", "batches"),
        [
            ("weighted", "7427a8c0bb7549bf", [[9, 4, 10, 6], [10, 10, 6, 7], [10, 10, 11, 11]]),
            ("balanced", "278863aeba35f9ca", [[6, 7, 1, 0], [10, 11, 4, 2], [9, 8, 3, 4]]),
            ("bucket", "744dc736a29e7af0", [[11, 0], [4, 8], [9, 6, 10, 2, 5, 1], [3, 7]]),
            ("mixture", "e372611e44dd821d", [[11, 6, 10, 3], [9, 5, 9, 8], [11, 2, 10, 7]]),
        ],
    )
    def test_stored_states_keep_their_orders(self, kind, checksum, batches):
        """Saved states point into these orders: a change here needs a new state version."""
        sampler = EXAMPLES[kind]()
        state = {"version": 1, "kind": type(sampler).__name__, "checksum": checksum, "count": 12}
        sampler.load_state_dict(state | {"seed": 7, "epoch": 3, "position": 0})
        assert list(sampler) == batches

    @pytest.mark.parametrize(
        ("make", "message"),
        [
            (lambda: WeightedSampler([1, -1], 1), r"weights\[1\] must be finite and at least 0"),
            (lambda: WeightedSampler([np.nan], 1), r"weights\[0\]"),
            (lambda: WeightedSampler([0, 0], 1), "at least one weight"),
            (lambda: WeightedSampler([[1]], 1), "one-dimensional"),
            (lambda: BalancedSampler([1, 1, 2], 3, 1), "there are 2 labels"),
            (lambda: BalancedSampler([1, 2], 2, 1, rank=0, world_size=2), "larger count"),
            (lambda: BucketSampler([3, 11], 10), "record 1 has length 11, more than max_total=10"),
            (lambda: BucketSampler([3], np.nan), "max_total must be"),
            (lambda: BucketSampler([9] * 3, 10, rank=0, world_size=2), "drop_last=True"),
            (lambda: MixtureSampler([3, 4], [1], 1), "2 counts and 1 weights"),
            (lambda: MixtureSampler([3, 0], [1, 1], 1), "dataset 1 is empty"),
            (lambda: MixtureSampler([3, 4], [1, 1e-3], 1), "dataset 1 would get none"),
        ],
    )
    def test_bad_arguments_are_named(self, make, message):
        with pytest.raises(ValueError, match=message):
            make()


class TestWeighted:
    @given(WEIGHTS, st.integers(0, 300))
    def test_it_makes_count_draws_and_none_of_weight_zero(self, weights, count):
        drawn = in_order([WeightedSampler(weights, 7, count)])
        assert len(drawn) == count
        assert all(weights[position] for position in drawn)

    @pytest.mark.parametrize("scale", [1e-300, 1, 1e307])
    def test_draws_follow_the_weights_and_are_independent(self, scale):
        weights = np.arange(1, 9)
        drawn = next(WeightedSampler(weights * scale, 200_000, 200_000).arrays())
        pairs = np.bincount(drawn[::2] * 8 + drawn[1::2])
        assert_uniform(pairs, np.outer(weights, weights).ravel() / 36**2 * 100_000)


class TestBalanced:
    @given(BALANCED, WORLD_SIZES)
    def test_every_batch_has_its_labels_side_by_side(self, make, world_size):
        labels, classes, per_class = make.args
        for batch in itertools.chain(*ranks(make, world_size)):
            groups = np.reshape(batch, (classes, per_class))
            assert len({labels[group[0]] for group in groups}) == classes
            for group in groups:
                (label,) = {labels[position] for position in group}
                assert len(set(group)) == min(per_class, labels.count(label))

    @given(BALANCED)
    def test_a_record_repeats_only_after_the_others_of_its_label(self, make):
        labels, drawn = make.args[0], in_order(ranks(make))
        for label in set(labels):
            first = [p for p in drawn if labels[p] == label][: labels.count(label)]
            assert len(set(first)) == len(first)

    @pytest.mark.parametrize(("classes", "spread"), [(2, 0), (4, 0.1)])
    def test_rare_labels_come_as_often_as_common_ones(self, classes, spread):
        labels = np.repeat(np.arange(10), 2 ** np.arange(10))
        counts = np.bincount(labels[in_order([BalancedSampler(labels, classes, 2, 20_000)])])
        assert np.ptp(counts) <= spread * 2000


class TestBucket:
    @given(LENGTHS, MAX_TOTALS, WORLD_SIZES, st.booleans())
    def test_every_record_comes_once_within_the_limit(self, lengths, limit, world_size, shuffle):
        make = functools.partial(BucketSampler, lengths, limit, shuffle=shuffle)
        epochs = list(map(list, ranks(make, world_size)))
        assert sorted(in_order(epochs)) == list(range(len(lengths)))
        for batch in itertools.chain(*epochs):
            assert len(batch) * max(lengths[position] for position in batch) <= limit

    @given(LENGTHS, WORLD_SIZES)
    def test_drop_last_leaves_out_only_what_does_not_go_round(self, lengths, world_size):
        make = functools.partial(BucketSampler, lengths, 40, drop_last=True)
        whole = list(make())
        kept = whole[: len(whole) - len(whole) % world_size]
        assert in_order(ranks(make, world_size)) == in_order([kept])

    def test_batches_are_full_with_little_padding_and_change_their_members(self):
        lengths = np.random.default_rng(0).lognormal(2, 0.6, 20_000)
        sampler = BucketSampler(lengths, 400)
        first, second = list(sampler), list(sampler)
        padded = sum(len(batch) * lengths[batch].max() for batch in first)
        assert lengths.sum() > 0.94 * padded
        assert lengths.sum() > 0.9 * 400 * len(first)
        assert len(set(map(frozenset, first)) & set(map(frozenset, second))) < 0.05 * len(first)
        assert abs(np.corrcoef(range(len(first)), list(map(len, first)))[0, 1]) < 0.2


class TestMixture:
    @given(MIXTURES, st.none() | st.integers(1, 200))
    def test_a_dataset_repeats_only_when_used_up_even_across_epochs(self, parts, count):
        (sampler,) = ranks(functools.partial(mixture, parts, 7, count))
        drawn, start = [p for _ in range(4) for p in in_order([sampler])], 0
        for size, weight in parts:
            own = [p for p in drawn if start <= p < start + size]
            assert bool(own) == bool(weight)
            for first in range(0, len(own), size):
                assert len(set(own[first : first + size])) == len(own[first : first + size])
            start += size

    @given(MIXTURES, st.integers(20, 200))
    def test_every_prefix_is_close_to_the_proportions(self, parts, count):
        sizes, weights = np.transpose(parts)
        assume(weights.any())
        drawn = in_order(ranks(functools.partial(mixture, parts, 7, count)))
        owners = np.eye(len(parts))[sizes.cumsum().searchsorted(drawn, "right")]
        errors = owners.cumsum(axis=0) - np.outer(range(1, count + 1), weights / weights.sum())
        assert np.abs(errors).max() < len(parts) + 1
        assert np.abs(errors[-1]).max() < 1

    @given(st.lists(st.integers(1, 500), min_size=1, max_size=5))
    def test_weights_equal_to_the_counts_give_every_record_once(self, counts):
        assert sorted(in_order([MixtureSampler(counts, counts, 64)])) == list(range(sum(counts)))

    def test_huge_datasets_take_constant_memory(self):
        sampler = MixtureSampler([10**12, 10**10], [1, 3], 256)
        state = {"epoch": 10**9, "position": 10**12}
        tracemalloc.start()
        sampler.load_state_dict(sampler.state_dict() | state)
        batch = next(iter(sampler))
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < 8 << 20
        assert collections.Counter(p // 10**12 for p in set(batch)) == {0: 64, 1: 192}
