"""Random layouts and values: the bytes are those that `struct` and numpy give, and read back."""

import struct

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import laymap
from laymap import layout as spec

SCALARS = {"b": spec.i8, "H": spec.u16, "i": spec.i32, "Q": spec.u64, "d": spec.f64}
ELEMENTS = ["u1", "i2", "f4", "i8", "c8", [("a", "u1"), ("b", "i4")]]


class Plan:
    """Declares fields one by one, beside the bytes and the values that they should give."""

    def __init__(self, draw, order):
        self.draw, self.order, self.fields, self.values, self.bytes = draw, order, {}, {}, b""

    def add(self, field, value, stored):
        name = f"field{len(self.fields)}"
        self.fields[name], self.values[name] = field, value
        self.bytes += stored
        return field

    def count(self, value):
        return self.add(spec.u16(), value, struct.pack(f"{self.order}H", value))

    def scalar(self):
        code = self.draw(st.sampled_from(list(SCALARS)))
        value = self.draw(arrays.from_dtype(np.dtype(code))).item()
        self.add(SCALARS[code](), value, struct.pack(self.order + code, value))

    def array(self):
        dtype = np.dtype(self.draw(st.sampled_from(ELEMENTS)))
        value = self.draw(
            arrays.arrays(dtype, arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
        )
        shape = [
            self.count(size + 1) - 1 if self.draw(st.booleans()) else size for size in value.shape
        ]
        align, skip = self.draw(st.sampled_from([1, 4, 16])), self.draw(st.integers(0, 2))
        field = spec.array(dtype, *shape, align=align, skip=skip)
        if self.draw(st.booleans()):
            present = self.draw(st.booleans())
            field = spec.when(self.count(int(present)) == 1, field)
            if not present:
                self.add(field, None, b"")
                return
        gap = bytes(skip + -(len(self.bytes) + skip) % align)
        self.add(field, value, gap + value.astype(dtype.newbyteorder(self.order)).tobytes())

    def strings(self):
        value = tuple(self.draw(st.lists(st.text(st.characters(codec="utf-8", min_codepoint=1)))))
        self.add(spec.cstrings(self.count(len(value))), value, "\0".join([*value, ""]).encode())

    def repeated(self):
        value = tuple(self.draw(st.lists(st.binary(min_size=2, max_size=2))))
        self.add(spec.repeat(spec.raw(2), self.count(len(value))), value, b"".join(value))


@st.composite
def plans(draw):
    plan = Plan(draw, draw(st.sampled_from("<>")))
    plan.add(
        spec.byte_order(magic=0x01020304), plan.order, struct.pack(f"{plan.order}I", 0x01020304)
    )
    for kind in draw(
        st.lists(st.sampled_from(["scalar", "array", "array", "strings", "repeated"]), max_size=6)
    ):
        getattr(plan, kind)()
    return plan


@given(plans(), st.booleans())
def test_round_trip(tmp_path_factory, plan, mmap):
    annotations = dict.fromkeys(plan.fields, object)
    cls = spec.layout(type("Generated", (), {**plan.fields, "__annotations__": annotations}))
    path = tmp_path_factory.getbasetemp() / "generated"
    laymap.save(path, cls(**plan.values))
    assert path.read_bytes() == plan.bytes
    opened = laymap.open(path, layout=cls, mmap=mmap)
    for name, value in plan.values.items():
        found = getattr(opened, name)
        if isinstance(value, np.ndarray):
            assert found.shape == value.shape
            assert laymap.native(found).tobytes() == value.tobytes()
        else:
            assert found == value or (found != found and value != value)
    assert sum(row.size for row in laymap.byte_map(opened)) == len(plan.bytes)
