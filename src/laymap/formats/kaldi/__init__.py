"""Kaldi tables, stored as archives (ark) or listed in scripts (scp). See docs/kaldi.md."""

from laymap.formats.kaldi.table import Table, open

__all__ = ["Table", "open"]
