"""Which records, in which order, on which rank. Nothing here knows a file or a framework.

An epoch is a sequence of *draws*, numbered from 0. A sampler's order maps each draw to the position
of a record, and its split cuts the draws into *steps* of one batch for each rank.
"""

from laymap.sampling.balanced import BalancedSampler
from laymap.sampling.base import BaseSampler
from laymap.sampling.bucket import BucketSampler
from laymap.sampling.mixture import MixtureSampler
from laymap.sampling.sampler import Sampler
from laymap.sampling.weighted import WeightedSampler

__all__ = [
    "BalancedSampler",
    "BaseSampler",
    "BucketSampler",
    "MixtureSampler",
    "Sampler",
    "WeightedSampler",
]
