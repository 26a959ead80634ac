import io
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import laymap
from laymap.layout import Rows, layout, line, resolve, rows, write
from laymap.layout.plaintext import arrow, columns, lines
from laymap.storage import Source
from tests.support import peer

PAIR = np.dtype([("key", "i8"), ("value", "f8")])


def section(text, dtype=PAIR, count=None, **dialect):
    return Rows(Source.from_bytes(text, "table"), 0, len(text), np.dtype(dtype), count, **dialect)


def outcome(table):
    try:
        return table.read().tobytes()
    except laymap.FormatError as error:
        return str(error)


@pytest.fixture(params=[3, 1 << 20], ids=["tiny blocks", "one block"])
def block_size(request, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", request.param)


@layout
class Report:
    title: str | None = line(lambda text: text[text.index("title") :], optional=True)
    count: int = line(int, comments="#", expected="a count")
    first: Rows = rows(PAIR, count, last=False, comments="#")
    rest: Rows = rows([("pair", "i4", (2,))])


@pytest.mark.parametrize(
    "text",
    [
        b"1 2.5\n3 4\n",
        b"\xef\xbb\xbf1 2.5\r\n3 4",
        b"\n \t\n\t1\t 2.5 \n\r\n+3   4e0\r\r\n  ",
        b"# caf\xc3\xa9\n1 2.5\n  # 9 9\n3 4\n#",
    ],
)
def test_text_reads_the_same_however_it_was_saved(text, block_size):
    table = section(text, count=2, comments="#")
    assert table.read().tolist() == [(1, 2.5), (3, 4)]
    assert table.count_present() == 2
    assert np.hstack([np.stack(block) for block in table.column_blocks()]).tolist() == [
        [1, 3],
        [2.5, 4],
    ]


@pytest.mark.parametrize("older_numpy", [False, True])
@pytest.mark.parametrize(
    "bad",
    [b"1.5 2", b"1.0 2", b"1_0 2", b"1 2x", b"1", b"1 2 3", b"9" * 19 + b" 1", b"\xa0", b"1 2#"],
)
def test_a_bad_row_is_named_by_its_line(bad, older_numpy, block_size, monkeypatch):
    if older_numpy:
        monkeypatch.setattr(columns, "_TRUNCATES_FRACTIONS", True)
    with pytest.raises(laymap.FormatError) as caught:
        section(b"# note\n1 2\n\n" + bad + b"\n3 4\nworse\n", comments="#").read()
    assert (caught.value.path, caught.value.line, caught.value.offset) == ("table", 4, 12)


def test_a_count_is_held_to(block_size):
    text = b"1 1\n\n2 2\n3 3\n"
    assert "line 4: expected 2 rows, found more" in outcome(section(text, count=2))
    assert "expected 4 rows, found 3" in outcome(section(text, count=4))
    assert section(text, count=2, extra_rows=True).read().tolist() == [(1, 1), (2, 2)]


def test_wrapped_rows_are_counted_by_value(block_size):
    table = section(b"1 2 3\n% 0 0\n\t4\n5 6", [("a", "i8")], wrapped=True, comments="%")
    assert table.read()["a"].tolist() == [1, 2, 3, 4, 5, 6]
    assert table.count_present() == 6
    assert [table.error(row).line for row in range(6)] == [1, 1, 1, 3, 4, 4]


@pytest.mark.parametrize("kind", ["O", "S8", "U8"])
def test_utf8_names_are_not_split_at_latin_1_blanks(kind):
    table = section("àÅ 1\n†x 2\n".encode(), [("name", kind), ("n", "i4")]).read()
    names = [n if isinstance(n, bytes) else n.encode("latin-1") for n in table["name"].tolist()]
    assert names == ["àÅ".encode(), "†x".encode()]


def test_a_delimiter_with_extra_columns_and_blank_lines():
    table = section(b"1\t2\ta b\n \n3\t4\r\n", delimiter="\t", extra_columns=True)
    assert table.read().tolist() == [(1, 2), (3, 4)]


@pytest.mark.parametrize("title", [b"", b"title A\n"])
def test_sections_are_declared_read_and_written(title, block_size):
    report = resolve(Report, Source.from_bytes(title + b"2\n1 .5\n# 0\n2 1\n7 8\n", "report"))
    assert report.rest.read()["pair"].tolist() == [[7, 8]]
    write(out := io.BytesIO(), report)
    assert out.getvalue() == title + b"2\n1 0.5\n2 1.0\n7 8\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"#\nmany\n", "count on line 2: expected a count, found 'many'"),
        (b"", "found the end of the file"),
        (b"99999999999999\n1 1\n", "line 3: expected 99,999,999,999,999 rows, found 1"),
        (b"1\n1", "line 2: expected key"),
        ("1\n".encode("utf-16"), "UTF-16"),
        (b"0\r1 2\r", "CR alone"),
    ],
)
def test_header_faults_name_their_cause(text, message):
    with pytest.raises(laymap.FormatError, match=message):
        resolve(Report, Source.from_bytes(text, "report"))


def test_an_endless_line_is_refused(monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 10)
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 1000)
    with pytest.raises(laymap.LimitError, match="line 2 is longer"):
        section(b"1 1\n" + b"2" * 2000).read()


@given(st.text("1a# \t\v\r\n\x1c", max_size=30))
def test_counting_agrees_with_listing(text):
    source = Source.from_bytes(b"\n" + text.encode(), "table")
    listed = list(lines.text_lines(source, comments="#"))
    assert lines.count_lines(text.encode(), "#") == len(listed)


def test_threads_refuse_fractions_and_leave_warning_filters_alone():
    tables = [section(b"1 1\n" * 500 + last) for last in (b"1 1", b"1.5 1")] * 50
    filters = warnings.filters[:]
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(outcome, tables)) == list(map(outcome, tables))
    assert warnings.filters == filters


ODD_CELLS = [
    *["", "+1", "-0", "007", "1.0", "1e3", "1e", ".5", "5.", "-", "1_0", "1d3", '"1"', "0x10"],
    *["0X1", "0x1p3", "nan", "-NaN", "nan(1)", "NULL", "N/A", "inf", "-Infinity", "infinit"],
    *["1e999", "1e-999", "true", "1\0", "1\v", "\xa01", "\xef\xbb\xbf1", "#", "1,5", "0" * 30],
    *[str(2**bits + step) for bits in (8, 31, 63, 64) for step in (-1, 0)],
]
whole = st.integers(0, 255).map(str)
cells = st.one_of(
    whole,
    whole,
    st.integers().map(str),
    st.floats().map(repr),
    st.from_regex(r"-?[0-9]{1,25}\.[0-9]{0,25}([eE][-+]?[0-9]{1,3})?", fullmatch=True),
    st.sampled_from(ODD_CELLS),
    st.text("0123456789+-.eEnaif", max_size=4),
)
gaps = st.sampled_from([" ", " ", "\t", "\t", "  ", " \t"])
margins = st.sampled_from(["", "", "", " ", "\t"])
ends = st.sampled_from(["\n", "\n", "\r\n", "\n\n", "\n \n", "\n\r", " 1\n", "\t1\n"])
texts = st.lists(st.tuples(margins, whole | cells, gaps, cells, margins, ends), max_size=3).map(
    lambda parts: "".join(map("".join, parts)).encode("latin-1")
)


def with_arrow(table):
    peer("pyarrow")
    with mock.patch.object(arrow, "MIN_BYTES", 0):
        return outcome(table)


@pytest.mark.peers
@settings(max_examples=1500)
@given(
    texts,
    st.sampled_from(["i8", "u8", "i4", "u1"]),
    st.sampled_from(["f8", "i8", None]),
    st.sampled_from([None, "\t"]),
    st.booleans(),
)
@example(b"1 2\r3 4\n", "i8", "i8", None, False)
def test_pyarrow_changes_no_result_and_no_refusal(text, first, second, delimiter, extra):
    dtype = [("a", first), ("b", second)] if second else [("a", first)]
    table = section(text, dtype, comments="#", delimiter=delimiter, extra_columns=extra)
    assert with_arrow(table) == outcome(table)


@pytest.mark.peers
@pytest.mark.parametrize("kind", ["i8", "u8", "u1", "f8"])
def test_both_parsers_judge_each_odd_cell_alike(kind):
    for cell in ODD_CELLS:
        table = section(f"{cell} 1\n".encode("latin-1"), [("a", kind), ("b", "i8")])
        assert with_arrow(table) == outcome(table), cell


@pytest.mark.peers
@pytest.mark.parametrize(
    ("row", "dialect"),
    [
        ("%d %d\n", {}),
        ("%d\t%d\r\n", {}),
        ("\t%d %10d \n", {}),
        ("%d\t%d\n", {"delimiter": "\t", "extra_columns": True}),
        ("%d\t%d\tcat.jpg\n", {"delimiter": "\t", "extra_columns": True}),
    ],
)
def test_pyarrow_takes_ordinary_blocks_in_order(row, dialect, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 100)
    table = section("".join(row % (n, -n) for n in range(500)).encode(), **dialect)
    wanted = outcome(table)
    monkeypatch.setattr(np, "loadtxt", None)
    assert with_arrow(table) == wanted


@pytest.mark.peers
@pytest.mark.parametrize(("count", "imported"), [(1000, "[]"), (1_000_000, "['pyarrow']")])
def test_only_large_inputs_import_pyarrow(count, imported):
    peer("pyarrow")
    code = f"""
import sys, numpy
from laymap.layout import Rows
from laymap.storage import Source
source = Source.from_bytes(b"12345678 123456789\\n" * {count}, "table")
assert len(Rows(source, 0, source.size, numpy.dtype("i8,i8")).read()) == {count}
print([name for name in ("pyarrow", "pandas") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == imported
