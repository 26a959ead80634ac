import numpy as np

from laymap import Sampler
from tests.support import peer


def in_order(iterables):
    """The positions of all ranks, step by step; fails if one rank has more steps."""
    return [p for step in zip(*iterables, strict=True) for batch in step for p in batch]


def order(count, epoch=0, **options):
    sampler = Sampler(count, count, **options)
    sampler.set_epoch(epoch)
    return next(sampler.arrays())


def assert_uniform(counts, expected=None):
    assert 1e-4 < peer("scipy.stats").chisquare(np.ravel(counts), expected).pvalue < 1 - 1e-4
