"""A section's entries as the properties of a layer or of the model."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import attrs

from laymap.errors import FormatError
from laymap.formats.nntrainer import values
from laymap.formats.nntrainer.ini import Section
from laymap.formats.nntrainer.layer_types import COMMON_KEYS
from laymap.formats.nntrainer.rule import Rule
from laymap.formats.nntrainer.values import Parser

_IGNORED_CHARACTERS = re.compile(r"[][ \t]")
_PATH_KEYS = ("model_path", "save_path", "save_best_path", "fsu_path")
_STRUCTURAL_KEYS = ("type", "name", "backbone")
_MAX_ERRORS = 100

_MODEL_KEYS: dict[str, Parser] = {
    "model_tensor_type": values.one_of(
        "FP32-FP32 FP32-FP16 FP16-FP32 FP16-FP16 QINT4-FP32 QINT4-FP16 QINT8-FP32 QINT8-FP16 "
        "QINT8-UINT16 QINT16-QINT16 UINT4-UINT8 UINT4-UINT16 UINT8-UINT8 UINT8-UINT16 "
        "UINT16-UINT16 Q4_K-FP32 Q4_0-FP32 Q4_0-FP16 BCQ-FP32"
    ),
    "input_layers": values.list_of(values.connection),
    "batch_size": values.positive,
    "epochs": values.positive,
    **dict.fromkeys(("continue_train", "memory_optimization", "fsu"), values.boolean),
    **dict.fromkeys(("type", "tensor_type", "tensor_format", "loss", "label_layers"), str),
    **dict.fromkeys(("save_path", "save_best_path", "fsu_path", "fsu_lookahead"), str),
    **dict.fromkeys(("optimizer", "learning_rate", "decay_rate", "decay_steps"), str),
    **dict.fromkeys(("beta1", "beta2", "epsilon", "clip_grad_by_norm", "loss_scale"), str),
}


@attrs.frozen
class Layer:
    """One layer of a graph. Layers are equal if their names, types and properties are."""

    name: str
    type: str
    properties: Mapping[str, str]
    """As text, in file order, without the blanks and brackets that NNTrainer drops."""
    values: Mapping[str, Any] = attrs.field(eq=False, repr=False)
    """The same properties, parsed where the type is known."""
    section: Section = attrs.field(eq=False, repr=False)
    """Where it is declared."""


def read_properties(
    section: Section, kind: str, rule: Rule | None
) -> tuple[dict[str, str], dict[str, Any]]:
    """The properties of a layer, as text and parsed."""
    own = rule.keys if rule else None
    texts, parsed = {}, {}
    for entry in section.entries:
        for key, text in () if entry in _STRUCTURAL_KEYS else _pieces(section, entry):
            parser = COMMON_KEYS.get(key) or (str if own is None else own.get(key))
            if parser is None or key in _STRUCTURAL_KEYS:
                raise _unknown(section, entry, key, kind, [*COMMON_KEYS, *(own or ())])
            texts[key], parsed[key] = text, parse_value(section, entry, text, parser)
    return texts, parsed


def read_model(section: Section | None) -> tuple[dict[str, Any], list[FormatError]]:
    """The valid settings of [Model], and errors for the rest, which stop a model but no graph."""
    if section is None:
        return {}, []
    parsed, errors = {}, []
    for entry in section.entries:
        try:
            for key, text in _pieces(section, entry):
                if key not in _MODEL_KEYS:
                    raise _unknown(section, entry, key, "[Model]", _MODEL_KEYS)
                parsed[key] = parse_value(section, entry, text, _MODEL_KEYS[key])
        except FormatError as error:
            errors.append(error.with_traceback(None))
            if len(errors) == _MAX_ERRORS:
                break
    return parsed, errors


def parse_value(section: Section, key: str | None, text: str, parser: Parser) -> Any:
    """Parse a value, or say where it is wrong."""
    try:
        return parser(text)
    except ValueError as error:
        raise section.error(key=key, expected=str(error), found=repr(text)) from None


def _pieces(section: Section, entry: str) -> list[tuple[str, str]]:
    """The key and the text of each property in one entry, which may join several by `|`."""
    value = section.entries[entry]
    if value in ("", "UNKNOWN"):
        raise section.error(key=entry, expected="a value", found=repr(value))
    if entry in _PATH_KEYS:
        return [(entry, value)]
    pieces = []
    for piece in _IGNORED_CHARACTERS.sub("", f"{entry}={value}").split("|"):
        key, _, text = piece.partition("=")
        if not key or not text or "=" in text:
            raise section.error(key=entry, expected="one key = value", found=repr(piece))
        pieces.append((key.lower(), text))
    return pieces


def _unknown(
    section: Section, entry: str, key: str, owner: str, known: Collection[str]
) -> FormatError:
    import difflib

    similar = difflib.get_close_matches(key, known, 1)
    hint = f"did you mean {similar[0]}?" if similar else None
    return section.error(f"{owner} has no property {key!r}", entry, hint=hint)
