"""The two text files of a model, `feat.params` and `noisedict`, and the streams that they imply."""

import json
import re
from collections.abc import Iterator, Mapping

from laymap.errors import FormatError
from laymap.formats.sphinx.common import open_source
from laymap.layout import decode, line_number, text_lines, text_start
from laymap.storage import Source

_WORD = re.compile(rb""""([^"]*)"|'([^']*)'|(\S+)""")
_SUBVECTOR_ITEM = re.compile(r"([0-9]{1,6})(?:-([0-9]{1,6}))?")
_FIXED_STREAMS = {"s2_4x": [12, 24, 3, 12], "s3_1x39": [39], "1s_12c_12d_3p_12dd": [39]}
_CEPSTRA_PER_FRAME = {
    "1s_c_d_ld_dd": 4,
    "1s_c_d_dd": 3,
    "1s_c_d": 2,
    "cep_dcep": 2,
    "1s_c": 1,
    "cep": 1,
}


def _error(source: Source, offset: int, expected: str, found: str) -> FormatError:
    line = line_number(source, offset)
    return FormatError(path=source, line=line, offset=offset, expected=expected, found=found)


def read_feat_params(source: Source) -> dict[str, str]:
    """Parse `-name value` pairs, in order, with names free of their dash."""
    if source.read(text_start(source), 256).lstrip().startswith(b"{"):
        return _json_settings(source)
    settings: dict[str, str] = {}
    name, name_offset = None, 0
    for offset, line in text_lines(open_source(source)):
        for match in _WORD.finditer(line):
            word = decode(match[match.lastindex or 0])
            if name is not None:
                settings[name], name = word, None
            elif word.startswith("#"):
                break
            elif word.startswith("-"):
                name, name_offset = word[1:], offset
            else:
                raise _error(source, offset, "a name that starts with -", repr(word))
    if name is not None:
        raise _error(source, name_offset, f"a value for -{name}", "the end of the file")
    return settings


def _json_settings(source: Source) -> dict[str, str]:
    try:
        typed = json.loads(source.read(0, source.size))
    except (ValueError, RecursionError) as error:
        raise FormatError(f"it is not valid JSON: {error}", path=source) from None
    words = {True: "yes", False: "no"}
    return {
        key: words[value] if isinstance(value, bool) else str(value) for key, value in typed.items()
    }


def read_noisedict(source: Source) -> dict[str, tuple[str, ...]]:
    """Parse filler words and their phones. As in the decoder, a word's first entry counts."""
    words: dict[str, tuple[str, ...]] = {}
    for offset, line in text_lines(open_source(source)):
        word, *phones = map(decode, line.split())
        if word.startswith(("##", ";;")):
            continue
        if not phones:
            raise _error(source, offset, "a word and its phones", repr(word))
        words.setdefault(word, tuple(phones))
    return words


def stream_problems(
    path: str, settings: Mapping[str, str], transform: tuple[int, ...] | None, streams: list[int]
) -> Iterator[FormatError]:
    """Follow a frame through `-feat`, the transform and `-svspec`; it must end as `streams`."""

    def number(name: str, default: int) -> int:
        if not re.fullmatch("[0-9]{1,6}", text := settings.get(name, str(default))):
            raise FormatError(path=path, field=f"-{name}", expected="a count", found=repr(text))
        return int(text)

    feat = settings.get("feat", "")
    if feat in _CEPSTRA_PER_FRAME:
        lengths = [_CEPSTRA_PER_FRAME[feat] * number("ceplen", 13)]
    elif feat in _FIXED_STREAMS:
        lengths = _FIXED_STREAMS[feat]
    else:  # The user names the features when decoding, or they are of a rare kind.
        return
    if transform is not None:
        n_output, n_input = transform
        if lengths != [n_input]:
            expected = f"one stream of {n_input}, which feature_transform takes"
            yield FormatError(path=path, field="-feat", expected=expected, found=lengths)
        lengths = [min(number("ldadim", 0) or n_output, n_output)]
    if "svspec" in settings:
        parts = settings["svspec"].split("/")
        lengths = [_subvector_length(path, part, sum(lengths)) for part in parts]
    if lengths != streams:
        expected = f"streams of {streams}, as in means"
        yield FormatError(path=path, field="-feat", expected=expected, found=lengths)


def _subvector_length(path: str, part: str, n_dimension: int) -> int:
    length = 0
    for item in part.split(","):
        match = _SUBVECTOR_ITEM.fullmatch(item)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
        if not first <= last < n_dimension:
            expected = f"dimensions or ranges of them below {n_dimension}"
            raise FormatError(path=path, field="-svspec", expected=expected, found=repr(item))
        length += last - first + 1
    return length
