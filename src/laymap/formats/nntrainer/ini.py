"""The INI dialect of libiniparser 4.2.6, which `configparser` does not speak."""

import io
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from laymap.errors import FormatError, TruncatedError
from laymap.layout import decode, encode, line_number
from laymap.layout.plaintext.lines import text_start
from laymap.storage import Source

MAX_LINE_BYTES = 1022
"""libiniparser's own limit, continuations included."""

_QUOTED = re.compile(rb"""(["'])(?=.)((?:\\.|(?!\1)[^\\])*)""", re.DOTALL)
_ESCAPE = re.compile(rb"\\(.)", re.DOTALL)
_NEEDS_QUOTES = re.compile(r"""[#;]|^[\s"']|[\s\\]$""")


class Section(NamedTuple):
    """One section, with its repeats merged."""

    name: str
    path: str
    line: int
    """0 for the keys that come before any heading."""
    entries: dict[str, str]
    lines: dict[str, int]

    def error(self, problem: str = "", key: str | None = None, **facts: Any) -> FormatError:
        """Make an error that names the file, the line, the section and perhaps a key."""
        return FormatError(
            problem,
            path=self.path,
            field=f"[{self.name}] {key}" if key else f"[{self.name}]",
            line=self.lines.get(key or "", self.line),
            **facts,
        )


def parse(source: Source) -> dict[str, Section]:
    """Read the sections of a file, in order. Names and keys are lower-cased."""
    section = Section("", source.path, 0, {}, {})
    sections = {"": section}
    for number, line in _logical_lines(source):
        if line.startswith(b"[") and line.endswith(b"]"):
            name = decode(line[1:-1].strip().lower())
            if name not in sections:
                sections[name] = Section(name, source.path, number, {}, {})
            elif not sections[name].line:
                sections[name] = sections.pop(name)._replace(line=number)
            section = sections[name]
            continue
        before, equals, after = line.partition(b"=")
        if not (before and equals):
            raise FormatError(
                path=source.path,
                line=number,
                expected="[section] or key = value",
                found=repr(decode(line)),
                hint="nothing may follow a heading, not even a comment"
                if line.startswith(b"[") and b"]" in line
                else None,
            )
        key = decode(before.rstrip().lower())
        section.entries[key] = decode(_value(after.lstrip()))
        section.lines[key] = number
    return sections


def _logical_lines(source: Source) -> Iterator[tuple[int, bytes]]:
    """Join continued lines, and give those that are no blank or comment, stripped and numbered."""
    start = text_start(source)
    text = source.read(start, source.size)
    if (nul := text.find(0)) >= 0:
        raise FormatError(
            "holds a NUL byte",
            path=source.path,
            line=line_number(source, start + nul),
            hint="is this a weight file rather than its INI?",
        )
    pending, first = b"", 0
    for number, piece in enumerate(io.BytesIO(text), 1):
        line = pending + piece if pending else piece
        if len(line) > MAX_LINE_BYTES and len(line.removesuffix(b"\n")) > MAX_LINE_BYTES:
            raise FormatError(
                f"longer than the {MAX_LINE_BYTES:,} bytes that NNTrainer reads",
                path=source.path,
                line=first or number,
            )
        content = line.strip() if len(line) > 1 else b""  # A last lone byte is ignored.
        if content.endswith(b"\\"):
            pending, first = line.rstrip()[:-1], first or number
            continue
        if content and content[0] not in b"#;":
            yield first or number, content
        pending, first = b"", 0
    if pending.lstrip()[:1] not in (b"", b"#", b";"):
        raise TruncatedError(
            "ends in a backslash, but no line follows", path=source.path, line=first
        )


def _value(text: bytes) -> bytes:
    if text.startswith((b'"', b"'")) and (quoted := _QUOTED.match(text)):
        return _ESCAPE.sub(rb"\1", quoted[2])
    return text.partition(b"#")[0].partition(b";")[0].rstrip()


def render(sections: Mapping[str, Mapping[str, str]], path: str) -> bytes:
    """Lay sections out as NNTrainer does, keys sorted. Refuses what would not read back."""
    lines = []
    for name, entries in sections.items():
        lines += [f"[{name}]", *(_entry(key, entries[key]) for key in sorted(entries)), ""]
    text = encode("\n".join([*lines, ""]))
    read_back = parse(Source.from_bytes(text, path))
    for name, entries in sections.items():
        if read_back[name].entries != entries:
            raise read_back[name].error("holds an entry that an INI file cannot express")
    return text


def _entry(key: str, value: str) -> str:
    if _NEEDS_QUOTES.search(value):
        value = '"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", value))
    spaced = f"{key} = {value}"
    return spaced if len(encode(spaced)) <= MAX_LINE_BYTES else f"{key}={value}"
