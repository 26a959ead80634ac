import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from laymap import FormatError, TruncatedError
from laymap.layout import wire
from tests.protobuf import field, varint


def parsed(data):
    return wire.message(data, [(0, len(data))])


def test_each_wire_type_gives_the_span_of_its_value():
    data = field(1, 300) + field(300, "x" * 200) + b"\x15four" + b"\x19-eight--"
    values = {key: wire.joined(data, spans) for key, spans in parsed(data).items()}
    assert values == {
        wire.tag(1, wire.VARINT): b"\xac\2",
        wire.tag(300): b"x" * 200,
        wire.tag(2, wire.FIXED32): b"four",
        wire.tag(3, wire.FIXED64): b"-eight--",
    }


def test_packed_and_single_numbers_join_in_order():
    data = field(1, 1) + field(1, varint(2), varint(-3)) + field(1, 4)
    runs = wire.runs(parsed(data), 1, wire.VARINT)
    assert wire.varints(wire.joined(data, runs)).tolist() == [1, 2, -3, 4]


@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(0, 2**15), max_size=60))
def test_varints_decode_alike_at_every_length(values):
    packed = b"".join(map(varint, values))
    assert wire.varint_list(packed) == values
    for times in (1, 300):
        found = wire.varints(packed * times)
        assert found.dtype == np.int64 and found.tolist() == values * times


@pytest.mark.parametrize("length", [1, 100, 5000])
def test_runs_decoded_together_keep_their_own_values(length):
    lists = [list(range(n - 3, n * 999 + length * 7, 7))[: length + n] for n in range(90)]
    runs = [b"".join(map(varint, values)) for values in lists]
    assert [values.tolist() for values in wire.varint_runs(runs)] == lists


@pytest.mark.parametrize("before", [0, 100, 65_530, 100_000])
@pytest.mark.parametrize("bad", [b"\x80", b"\x80" * 10 + b"\1"], ids=["cut", "overlong"])
def test_a_bad_varint_is_refused(before, bad):
    pytest.raises(FormatError, wire.varints, bytes(before) + bad).match("varint")


@pytest.mark.parametrize("bad", [b"\0\0", b"\2\0", b"\x0b", b"\x0f", b"\x08" + b"\xff" * 11])
def test_a_bad_field_is_refused(bad):
    assert pytest.raises(FormatError, parsed, field(1, 1) + bad).value.offset >= 2


@pytest.mark.parametrize("cut", [b"\x08", b"\x08\x80", b"\x0a\5abc", b"\x0d123", b"\x80"])
def test_a_cut_field_is_refused(cut):
    assert pytest.raises(TruncatedError, parsed, field(1, 1) + cut).value.offset == 2
