"""CMU Sphinx acoustic models and feature files. See docs/sphinx.md."""

from laymap.formats.sphinx import synthetic
from laymap.formats.sphinx.features import Features, open_features
from laymap.formats.sphinx.mdef import Mdef, Triphone, open_mdef
from laymap.formats.sphinx.model import Model, check_model, open_model
from laymap.formats.sphinx.parameters import Parameters, open_s3
from laymap.formats.sphinx.sendump import Sendump, open_sendump

__all__ = [
    "Features",
    "Mdef",
    "Model",
    "Parameters",
    "Sendump",
    "Triphone",
    "check_model",
    "open_features",
    "open_mdef",
    "open_model",
    "open_s3",
    "open_sendump",
    "synthetic",
]
