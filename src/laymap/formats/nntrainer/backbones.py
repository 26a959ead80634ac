"""Collecting the layers of an INI file, with those of its backbones spliced in."""

import functools
import itertools
import os
import pathlib
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from laymap.errors import LimitError
from laymap.formats.nntrainer import ini, values
from laymap.formats.nntrainer.ini import Section
from laymap.formats.nntrainer.layer import Layer, parse_value, read_properties
from laymap.formats.nntrainer.rule import Rule
from laymap.storage import Source, StrPath

Resolver: TypeAlias = Callable[[str], StrPath]

MAX_SECTIONS = 100_000
"""Layers and backbones, counted each time that they are included."""
MAX_TEXT_BYTES = 1 << 25
"""INI text, counted each time that it is included."""

RESERVED = (
    *("model", "optimizer", "learningratescheduler"),
    *("dataset", "train_set", "valid_set", "test_set"),
)
EXTERNAL_TYPES = ("backbone_tflite", "backbone_nnstreamer")


class _Inclusion(NamedTuple):
    sections: Iterator[Section]
    trainable: str | None
    """What the outermost backbone section imposes; None in the top file."""


def _locate(folder: str, target_folder: str, path: str) -> str:
    """The default resolver: beside the INI as it was given, which may be a link.

    A backbone that is not there is looked for beside the link's target, as NNTrainer does.
    Weights never are, since folders that share one INI differ in just those.
    """
    beside, behind = os.path.join(folder, path), os.path.join(target_folder, path)
    falls_back = path.endswith(".ini") and not os.path.lexists(beside) and os.path.isfile(behind)
    return behind if falls_back else beside


class Collector:
    """One pass over an INI file and all that it includes."""

    def __init__(self, path: StrPath, rules: Mapping[str, Rule], resolver: Resolver | None) -> None:
        self.sources: dict[str, Source] = {}
        self._parsed: dict[str, dict[str, Section]] = {}
        self._text_bytes = 0
        self._rules = rules
        # The folder is resolved first, in case it is a link that is swapped meanwhile.
        folder = os.path.realpath(os.path.dirname(path))
        beside = os.path.join(folder, os.path.basename(path))
        self.path = self._load(beside if os.path.isfile(beside) else path)
        self.resolver = resolver or functools.partial(_locate, folder, os.path.dirname(self.path))
        top = self._parsed[self.path]
        self.reserved = {name: section for name, section in top.items() if name in RESERVED}

    def resolve(self, path: str) -> str:
        """Where a path leads. Even in a nested backbone it starts from the top file's folder."""
        return str(pathlib.Path(self.resolver(path)).absolute())

    def layers(self) -> list[Layer]:
        """All layers in list order. A name that is taken gets the next number of one counter."""
        layers: dict[str, Layer] = {}
        counter = itertools.count()
        for section, trainable in self._layer_sections():
            name = parse_value(section, None, section.name, values.identifier)
            while name in layers:
                name = f"{section.name}{next(counter)}"
            layers[name] = self._layer(name, section, trainable)
        return list(layers.values())

    def _layer_sections(self) -> Iterator[tuple[Section, str | None]]:
        stack = {self.path: self._inclusion(self.path, None)}
        visited = 0
        while stack:
            sections, trainable = next(reversed(stack.values()))
            section = next(sections, None)
            if section is None:
                stack.popitem()
            elif (visited := visited + 1) > MAX_SECTIONS:
                raise LimitError(
                    f"{self.path}: has more than {MAX_SECTIONS:,} layers and backbones, "
                    "once the backbones are expanded"
                )
            elif section.entries.get("backbone", "").endswith(".ini"):
                path = self._backbone_path(section)
                if path in stack:
                    chain = " > ".join(map(os.path.basename, [*stack, path][-10:]))
                    raise section.error(f"the backbone includes itself: {chain}", "backbone")
                own = section.entries.get("trainable", "true")
                parse_value(section, "trainable", own, values.boolean)
                stack[path] = self._inclusion(self._load(path), trainable or own)
            else:
                yield section, trainable

    def _inclusion(self, path: str, trainable: str | None) -> _Inclusion:
        # libiniparser does not list a section whose name holds a colon.
        sections = (
            section
            for name, section in self._parsed[path].items()
            if section.line and name not in RESERVED and ":" not in name
        )
        return _Inclusion(sections, trainable)

    def _backbone_path(self, section: Section) -> str:
        path = self.resolve(section.entries["backbone"])
        if not os.path.isfile(path):
            raise section.error(
                f"there is no file {path}",
                "backbone",
                hint="paths start from the folder of the top-level INI, even in a nested backbone",
            )
        return os.path.realpath(path)

    def _load(self, path: StrPath) -> str:
        """Parse a file unless that is done already; gives its resolved path."""
        source = self.sources.get(os.fspath(path))
        if source is None:
            self._check_size(os.path.getsize(path) if os.path.isfile(path) else 0, path)
            source = Source.open(path, mmap=False)
        self._check_size(source.size, path)
        self._text_bytes += source.size
        if source.path not in self.sources:
            self.sources[source.path] = source
            self._parsed[source.path] = ini.parse(source)
        return source.path

    def _check_size(self, size: int, path: StrPath) -> None:
        if self._text_bytes + size > MAX_TEXT_BYTES:
            raise LimitError(
                f"{os.fspath(path)}: brings the INI text, with backbones expanded, to more than "
                f"{MAX_TEXT_BYTES:,} bytes"
            )

    def _layer(self, name: str, section: Section, trainable: str | None) -> Layer:
        backbone = section.entries.get("backbone", "UNKNOWN")
        if backbone != "UNKNOWN":
            kind = "backbone_tflite" if backbone.endswith(".tflite") else "backbone_nnstreamer"
            section = section._replace(entries=section.entries | {"model_path": backbone})
        elif (kind := section.entries.get("type", "")) in ("", "UNKNOWN"):
            raise section.error(
                "a layer needs a type or a backbone",
                hint=f"every section is a layer but {', '.join(RESERVED)}",
            )
        kind = kind.lower()
        texts, parsed = read_properties(section, kind, self._rules.get(kind))
        if "model_path" in texts:
            texts["model_path"] = parsed["model_path"] = self.resolve(texts["model_path"])
        if trainable:
            texts["trainable"], parsed["trainable"] = trainable, trainable == "true"
        return Layer(name, kind, texts, parsed, section)
