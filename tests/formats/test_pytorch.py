"""Checkpoints that are spelt by hand, so that these tests need no torch."""

import argparse
import collections
import pickle
import random
import struct
import subprocess
import sys
import tracemalloc
import zipfile

import numpy as np
import pytest

import laymap
from laymap.formats import pytorch
from tests.conformance.samples.pytorch import (
    SAVED,
    call,
    dict_of,
    plain,
    storage,
    tensor,
    write_legacy,
    write_zip,
)

Point = collections.namedtuple("Point", "x y")


@pytest.fixture
def opened(tmp_path):
    return lambda saved, **options: pytorch.open(write_zip(tmp_path / "m.pt", saved, **options))


class TestNothingRuns:
    @pytest.mark.parametrize("write", [write_zip, write_legacy])
    @pytest.mark.parametrize("opcode", ["REDUCE", "INST", "OBJ", "getattr"])
    def test_a_function_with_a_visible_effect_has_none(self, opcode, write, tmp_path, command):
        folder = plain(str(tmp_path / "made"))
        method = call("builtins.getattr", call("builtins.__import__", plain("os")), plain("mkdir"))
        effect = {
            "REDUCE": call("os.mkdir", folder),
            "INST": b"(" + folder + b"ios\nmkdir\n",
            "OBJ": b"(cos\nmkdir\n" + folder + b"o",
            "getattr": method + b"(" + folder + b"tR",
        }[opcode]
        path = write(tmp_path / "m.pt", dict_of(effect=effect, weight=tensor()))
        arrays = laymap.open(path)
        assert arrays["weight"].sum() == 21 and "mkdir" in str(arrays.metadata["effect"])
        assert command("check", path)[0] == command("info", path)[0] == 0
        assert not (tmp_path / "made").exists()
        pickle.loads(effect + b".")
        assert (tmp_path / "made").exists()

    def test_neither_torch_nor_a_named_module_is_imported(self, tmp_path):
        path = write_zip(tmp_path / "m.pt", dict_of(a=call("this.d"), b=tensor()))
        code = (
            "import sys, laymap; dict(laymap.open(sys.argv[1]));"
            "assert not {'torch', 'this'} & sys.modules.keys()"
        )
        subprocess.run([sys.executable, "-c", code, path], check=True)


class TestBounds:
    DOUBLING = b"2\x86" * 90
    """Makes the top of the stack a tuple of 2**90 leaves."""
    DEEP = b"N" + b"\x85" * 200_000
    LONG_TEXT = plain("k" * 50_000)[:-2]

    @pytest.mark.parametrize(
        "saved",
        [
            pytest.param(b"N" + DOUBLING, id="shared values"),
            pytest.param(tensor() + DOUBLING, id="shared tensors"),
            pytest.param(LONG_TEXT + b"2\x86" * 12, id="shared text"),
            pytest.param(b"}N" + DOUBLING + b"Ns", id="shared key"),
            pytest.param(b"\x8f(N" + DOUBLING + b"\x90", id="shared set item"),
            pytest.param(b"}" + LONG_TEXT + tensor() + b"2\x86" * 12 + b"s", id="long names"),
            pytest.param(DEEP, id="deep value"),
            pytest.param(b"}" + DEEP + b"Ns", id="deep key"),
            pytest.param(b"ca\nb\n" + b")R" * 100_000, id="deep calls"),
        ],
    )
    def test_a_pickle_that_unfolds_without_end_is_refused(self, saved, opened):
        with pytest.raises(laymap.LimitError, match=r"m\.pt: the pickle"):
            opened(saved)

    @pytest.mark.parametrize(
        "saved",
        [
            b"Nr\xff\xff\xff\x7f",
            b"Np99999999999\n",
            b"\x8e" + struct.pack("<Q", 1 << 40),
            b"\x96" + struct.pack("<Q", 1 << 33),
            b"L" + b"9" * 100_000 + b"L\n",
            b"\x8b" + struct.pack("<I", 100_000) + b"\1" * 100_000,
            b"h\5",
            b"\x82\1",
            b"ca\nb\n}b",
        ],
        ids=lambda saved: repr(saved[:10]),
    )
    def test_a_number_in_the_file_allocates_nothing(self, saved, opened):
        opened(SAVED)
        tracemalloc.start()
        try:
            pytest.raises(laymap.FormatError, opened, saved)
            assert tracemalloc.get_traced_memory()[1] < 1 << 20
        finally:
            tracemalloc.stop()

    def test_a_compressed_pickle_may_not_expand_far(self, opened):
        with pytest.raises(laymap.LimitError, match="expands too far"):
            opened(b"]" * 5_000_000, method=zipfile.ZIP_DEFLATED)

    def test_objects_that_all_refer_to_each_other_open(self, opened):
        objects = [argparse.Namespace() for _ in range(30)]
        for each in objects:
            each.others = list(objects)
        assert list(opened(dict_of(graph=plain(objects), weight=tensor()))) == ["weight"]

    def test_a_cycle_is_cut_and_a_tensor_reached_twice_has_two_names(self, opened):
        saved = b"}q\1(Va\n" + tensor() + b"q\2Vself\nh\1Vb\nh\2u"
        arrays = opened(saved)
        assert list(arrays) == ["a", "b"] and arrays.metadata == {"self": None}

    def test_a_mutated_pickle_gives_a_result_or_our_own_error(self, tmp_path):
        """The zip form's CRC would refuse these before they were read."""
        values = plain([np.float32(1), np.eye(2), {1, 2}, argparse.Namespace(a=Point(1, b"x"))])
        sound, chance, outcomes = dict_of(a=SAVED, b=values), random.Random(0), set()
        for _ in range(2000):
            mutated = bytearray(sound)
            mutated[chance.randrange(len(sound))] = chance.choice([*sound, chance.randrange(256)])
            try:
                dict(pytorch.open(write_legacy(tmp_path / "m.pt", bytes(mutated))))
                outcomes.add("read")
            except laymap.LaymapError:
                outcomes.add("refused")
        assert len(outcomes) == 2


class TestMetadata:
    @pytest.mark.parametrize("protocol", range(6))
    def test_plain_values_are_nested_as_they_were_saved(self, protocol, opened):
        same = {
            "numbers": [0, 255, 70_000, -1, 2**70, 0.5, True, None],
            "text": ("é\n音", b"\0\xff"),
            "nested": {"empty": [], "pairs": [{"a": (1, 2, 3, 4)}]},
        }
        changed = {
            "keys": ({1: "a", (1, 2): "b"}, {"1": "a", "(1, 2)": "b"}),
            "keys of one text": ({1: "a", "1": "b"}, {"#0.key": 1, "#0": "a", "1": "b"}),
            "set": ({5}, [5]),
            "loss": (np.float32(0.5), 0.5),
            "ordered": (collections.OrderedDict(a=1), {"a": 1}),
        }
        mean = np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3))
        saved = same | {key: pair[0] for key, pair in changed.items()} | {"mean": mean}
        metadata = dict(opened(pickle.dumps(saved, protocol)[:-1]).metadata)
        assert metadata.pop("mean").tolist() == mean.tolist()
        assert metadata == same | {key: pair[1] for key, pair in changed.items()}

    @pytest.mark.parametrize("protocol", range(6))
    def test_empty_and_complex_values_are_plain_too(self, protocol, opened):
        saved = {
            "bytes": b"",
            "bytearray": bytearray(),
            "deque": collections.deque(),
            "window": collections.deque(maxlen=20),
            "string": np.str_(""),
            "complex": 1 + 2j,
            "array": np.zeros((0, 3)),
        }
        metadata = dict(opened(pickle.dumps(saved, protocol)[:-1]).metadata)
        assert metadata.pop("array").shape == (0, 3)
        assert list(metadata.values()) == [b"", b"", [], [], "", 1 + 2j]

    def test_a_foreign_object_is_a_dict_with_the_name_of_its_class(self, opened):
        saved = plain({"args": argparse.Namespace(lr=0.1), "range": range(1, 5, 2)})
        assert opened(saved).metadata == {
            "args": {"__class__": "argparse.Namespace", "lr": 0.1},
            "range": {"__class__": "builtins.xrange", "0": 1, "1": 5, "2": 2},
        }

    def test_tensors_anywhere_in_a_foreign_object_are_found(self, opened):
        saved = dict_of(
            argument=call("a.B", tensor()),
            item=call("a.B") + tensor() + b"a",
            state=call("a.B") + tensor() + b"b",
            slots=call("a.B") + b"N" + dict_of(w=tensor()) + b"\x86b",
            key=b"}" + tensor() + b"Ns",
            storage=storage(),
        )
        names = ["argument.0", "item.0", "state.0", "slots.w", "key.#0.key", "storage"]
        assert list(opened(saved)) == names


class TestTensors:
    @pytest.mark.parametrize(
        ("saved", "message"),
        [
            (tensor(offset=1), "reach past its storage"),
            (tensor(strides=(3, 2)), "reach past its storage"),
            (tensor(strides=(-3, 1)), "not negative"),
            (tensor(strides=(1,)), "a stride for each"),
            (tensor((2**62, 2**62), (0, 0)), "no array can have"),
            (tensor(of=storage(length=7)), "28 bytes in the storage"),
            (tensor(of=storage("1")), "data/1 is missing"),
            (tensor(of=call("torch.storage._load_from_bytes")), "cannot read"),
            (call("torch._utils._rebuild_nested_tensor"), "cannot read.*nested"),
            (call("torch._utils._rebuild_wrapper_subclass"), "cannot read.*subclass"),
        ],
    )
    def test_a_tensor_that_cannot_be_read_is_an_error_with_its_name(self, saved, message, opened):
        with pytest.raises(laymap.FormatError, match=f"tensor 'model.w'.*{message}"):
            opened(dict_of(model=dict_of(w=saved)))

    def test_a_storage_of_an_unknown_type_is_an_error(self, opened):
        with pytest.raises(laymap.FormatError, match=r"cannot read a torch\.QUInt4x2Storage"):
            opened(tensor(of=storage(kind="QUInt4x2")))

    def test_two_tensors_may_not_have_one_name(self, opened):
        with pytest.raises(laymap.FormatError, match="two arrays have this name"):
            opened(dict_of(**{"a.b": tensor(), "a": dict_of(b=tensor())}))

    def test_tensors_of_a_compressed_storage_share_one_copy(self, opened):
        arrays = opened(SAVED, method=zipfile.ZIP_DEFLATED, order=">")
        assert arrays["column"].tolist() == [2, 5]
        arrays = opened(SAVED, method=zipfile.ZIP_DEFLATED)
        assert np.shares_memory(arrays["weight"], arrays["column"])

    def test_a_part_of_a_legacy_storage(self, tmp_path):
        part = tensor((2,), (1,), 1, storage("0", 6, "Float", ("view", 2, 4)))
        assert pytorch.open(write_legacy(tmp_path / "m.pt", part)).array.tolist() == [4, 5]

    def test_a_legacy_count_must_agree_with_the_pickle(self, tmp_path):
        with pytest.raises(laymap.FormatError, match="expected 6 elements, found 5"):
            pytorch.open(write_legacy(tmp_path / "m.pt", SAVED, count=5))


def test_check_verifies_each_crc_that_is_not_zero(tmp_path):
    path = write_zip(tmp_path / "m.pt", SAVED)
    with zipfile.ZipFile(path) as archive:
        crc = struct.pack("<I", archive.getinfo("m/data/0").CRC)
    path.write_bytes(path.read_bytes().replace(struct.pack("<f", 6), struct.pack("<f", 7)))
    assert ["CRC-32" in str(problem) for problem in laymap.check(path)] == [True]
    path.write_bytes(path.read_bytes().replace(crc, bytes(4)))
    assert laymap.check(path) == []


def test_other_files_are_named_as_what_they_are(tmp_path):
    (tmp_path / "a.pt").write_bytes(pickle.dumps({"weights": list(range(50))}))
    pytest.raises(laymap.FormatError, pytorch.open, tmp_path / "a.pt").match("plain Python pickle")
    np.savez(tmp_path / "a.npz", a=1)
    pytest.raises(laymap.FormatError, pytorch.open, tmp_path / "a.npz").match("not what torch.save")


def test_keys_that_are_numpy_values_name_their_items(opened):
    keys = [np.int64(5), np.str_("größe"), (np.int32(1), "a"), b"raw", Point(1, 2)]
    saved = {"items": dict(zip(keys, "abcde", strict=True)), "queue": collections.deque("xy", 9)}
    metadata = opened(plain(saved)).metadata
    names = ["5", "größe", "(1, 'a')", "b'raw'", "#4"]
    assert [metadata["items"][name] for name in names] == list("abcde")
    assert metadata["queue"] == ["x", "y"]


@pytest.mark.parametrize("name", ["__0_0.distcp", "model.pt2"])
def test_files_that_only_hold_checkpoints_are_named(tmp_path, name):
    path = write_zip(tmp_path / name, dict_of(weight=tensor()))
    pytest.raises(laymap.FormatError, laymap.open, path).match("torch.*which laymap does not read")
