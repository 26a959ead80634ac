"""NNTrainer's INI graphs, and the weight files that only they describe. See docs/nntrainer.md."""

from laymap.formats.nntrainer.graph import Graph, open_graph
from laymap.formats.nntrainer.layer import Layer
from laymap.formats.nntrainer.layer_types import RULES
from laymap.formats.nntrainer.model import Model, open, open_model
from laymap.formats.nntrainer.quantised import Quantised
from laymap.formats.nntrainer.rule import Rule, Site, Sizes, Weight
from laymap.formats.nntrainer.sizing import Node
from laymap.formats.nntrainer.values import Connection, boolean, positive

__all__ = [
    "RULES",
    "Connection",
    "Graph",
    "Layer",
    "Model",
    "Node",
    "Quantised",
    "Rule",
    "Site",
    "Sizes",
    "Weight",
    "boolean",
    "open",
    "open_graph",
    "open_model",
    "positive",
]
