"""Which records, in which order, on which rank. Nothing here knows more than a count."""

from laymap.sampling.sampler import Sampler

__all__ = ["Sampler"]
