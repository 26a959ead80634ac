"""check, index, repair, pack and extract, through the command line."""

import json
import os
import struct

import pytest

import laymap
from laymap.formats import recordio
from tests.formats.recordio.files import image, numbered, payloads_of, write

JPEG = b"\xff\xd8\xff"


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def test_check_lists_every_problem(tmp_path, command):
    path = write(tmp_path / "a.rec", numbered(20), [0, *range(19)])
    offsets, index = recordio.open(path).offsets.tolist(), path.with_suffix(".idx")
    index.write_text("".join(index.read_text().splitlines(keepends=True)[:-2]))
    for position in (5, 11):
        overwrite(path, offsets[position], b"XXXX")
    code, output, _ = command("check", path)
    assert code == 1
    for problem in ("record 5 at", "record 11 at", "leaves out 2 of", "repeats 1 keys"):
        assert problem in output


def test_index_keeps_header_ids_and_refuses_to_overwrite(tmp_path, command):
    path = write(tmp_path / "a.rec", [image(b"x", 0, id) for id in (9, 4, 2**63)], index=False)
    assert command("index", path)[0] == 0
    assert recordio.open(path).keys.tolist() == [9, 4, 2**63]
    write(path, [image(b"x", 0, 1)] * 3, index=False)
    assert command("index", path)[0] == command("index", path, path, "--force")[0] == 2
    path.with_suffix(".idx").write_text("")
    assert command("index", path, "--force")[0] == 0
    assert recordio.open(path).keys.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("position", "at", "patch"),
    [
        (0, 0, b"XXXX"),
        (3, 0, bytes(12)),
        (3, 4, struct.pack("<I", 4)),
        (3, 4, struct.pack("<I", 44)),
    ],
)
@pytest.mark.parametrize("order", "<>")
def test_repair_keeps_keys_and_drops_exactly_the_damaged_record(
    tmp_path, command, position, at, patch, order
):
    payloads, keys = numbered(10), list("abcdefghij")
    path = write(tmp_path / "a.rec", payloads, keys, order=order)
    overwrite(path, recordio.open(path).offsets[position] + at, patch[:: 1 if order == "<" else -1])
    code, output, _ = command("repair", path, tmp_path / "b.rec", "--json")
    assert code == 0 and json.loads(output)["lost_keys"] == [{"key": keys.pop(position)}]
    repaired = recordio.open(tmp_path / "b.rec")
    assert repaired.keys.tolist() == keys
    assert payloads_of(repaired) == payloads[:position] + payloads[position + 1 :]


def test_pack_labels_a_folder_by_its_subfolders(tmp_path, command):
    for name in ("dog/b.JPG", "cat/é.png", "cat/deep/a.jpg", "cat/notes.txt", "dog/._b.JPG"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_text(name, "utf-8")
    (tmp_path / "in/cat/loop").symlink_to(tmp_path / "in")
    code, output, _ = command("pack", tmp_path / "in", tmp_path / "a.rec", "--json")
    assert code == 0 and len(json.loads(output)["skipped"]) == 2
    images = [
        (bytes(body).decode(), label) for body, label in recordio.open_images(tmp_path / "a.rec")
    ]
    assert images == [("cat/é.png", 0), ("cat/deep/a.jpg", 0), ("dog/b.JPG", 1)]


def test_pack_reads_a_list_as_people_save_it(tmp_path, command):
    (tmp_path / "my é.jpg").write_bytes(JPEG)
    listed = tmp_path / "a.lst"
    listed.write_bytes("\ufeff7 \t 1.000000 \t my é.jpg \r\n\r\n3\t2\t0.5\tmy é.jpg".encode())
    assert command("pack", listed, tmp_path / "a.rec")[0] == 0
    records = recordio.open(tmp_path / "a.rec")
    assert payloads_of(records) == [image(JPEG, 1, 7), image(JPEG, [2, 0.5], 3)]
    for line, message in (
        ("1 2 my é.jpg", "line 2: expected an id"),
        ("1\t2\tgone.jpg", "line 2: no such"),
    ):
        listed.write_text(f"\n{line}\n", "utf-8")
        code, _, error = command("pack", listed, tmp_path / "b.rec")
        assert code == 1 and message in error and not (tmp_path / "b.rec").exists()


def test_extract_stays_in_its_folder_and_loses_no_record(tmp_path, command):
    keys = ["../up", "/root", "..", "a", "a", "A", "x" * 500, "x" * 501, "link", "\x1b[2J"]
    path = write(tmp_path / "a.rec", numbered(10), keys)
    out = tmp_path / "out"
    out.mkdir()
    (out / "link.bin").symlink_to(tmp_path / "outside")
    assert command("extract", path, out)[0] == 2
    assert command("extract", path, out, "--force")[0] == 0
    assert sorted(file.read_bytes() for file in out.iterdir()) == numbered(10)
    assert sorted(os.listdir(tmp_path)) == ["a.idx", "a.rec", "out"]


def test_info_sums_up_labels(tmp_path, command):
    path = write(tmp_path / "a.rec", [image(b"x" * n, n % 3) for n in range(1, 8)])
    facts = json.loads(command("info", path, "--json")[1])
    assert facts["records"] == 7 and facts["payload_bytes"] == {"min": 25, "max": 31, "mean": 28}
    assert facts["first_label"] == {"min": 0, "max": 2, "distinct": 3}
    assert laymap.check(path) == []


@pytest.mark.parametrize(
    ("index", "patch", "kept"),
    [
        (
            "a 0,b 16,c 32,d 48",
            (20, b"\x18"),
            {"a": 0, "c": 2, "d": 3},
        ),  # b now ends where d starts.
        ("a 0,b 16,d 48", (32, b"XXXX"), {"a": 0, "b": 1, "d": 3}),
        ("d 48,a 0,alias 0,b x,c 32", (0, b""), {"d": 3, "a": 0, "alias": 0, "c": 2, "4": 1}),
    ],
)
def test_repair_uses_what_is_left_of_the_index(tmp_path, index, patch, kept):
    path = write(tmp_path / "a.rec", [b"record %d" % n for n in range(4)])
    path.with_suffix(".idx").write_text(index.replace(" ", "\t").replace(",", "\n"))
    overwrite(path, *patch)
    recordio.repair(path, tmp_path / "b.rec")
    repaired = recordio.open(tmp_path / "b.rec")
    assert repaired.keys.tolist() == list(kept)
    assert payloads_of(repaired) == [b"record %d" % n for n in kept.values()]


NO_OFFSET = 2**64 - 1


@pytest.mark.parametrize("tool", ["index", "repair"])
@pytest.mark.parametrize(
    ("index", "kept"),
    [
        ("c 32,a 0,b 16,", {"c": 2, "a": 0, "b": 1}),
        (f"40 {NO_OFFSET},7 {NO_OFFSET},19 {NO_OFFSET},", {40: 0, 7: 1, 19: 2}),
        ("é -1,b -1,c -1,", {"é": 0, "b": 1, "c": 2}),
        ("c 36,a 4,b 20,", {"c": 2, "a": 0, "b": 1}),
        ("a 0,b 999,c 32,", {"a": 0, "b": 1, "c": 2}),
        ("c 32,a 0,b 999,", {"c": 2, "a": 0, "b": 1}),
        ("a 0,b 16,c 3", {"a": 0, "b": 1, "c": 2}),
        ("a 0,b 16,c 16", {"a": 0, "b": 1, "c": 2}),
        ("9 0,8 16,", {9: 0, 8: 1, 2: 2}),
    ],
)
def test_the_keys_of_an_old_index_are_kept(tmp_path, command, tool, index, kept):
    path = write(tmp_path / "a.rec", [b"record %d" % n for n in range(3)])
    path.with_suffix(".idx").write_text(index.replace(" ", "\t").replace(",", "\n"), "utf-8")
    target = [tmp_path / "b.rec"] if tool == "repair" else []
    code, output, _ = command(tool, path, *target, "--force", "--json")
    assert code == 0 and not json.loads(output).get("lost_keys")
    records = recordio.open(target or path)
    assert records.keys.tolist() == list(kept)
    assert payloads_of(records) == [b"record %d" % n for n in kept.values()]


def test_header_ids_place_the_keys_whose_offsets_are_lost(tmp_path):
    path = write(tmp_path / "a.rec", [image(b"x", 0, id) for id in (40, 7, 19)])
    path.with_suffix(".idx").write_text("".join(f"{key}\t{NO_OFFSET}\n" for key in (7, 5, 40, 19)))
    assert recordio.repair(path, tmp_path / "b.rec").lost_keys == [5]
    records = recordio.open(tmp_path / "b.rec")
    assert [recordio.unpack_image(r)[2] for r in records] == records.keys.tolist() == [7, 40, 19]


def test_header_ids_outrank_the_index_of_an_earlier_packing(tmp_path):
    path = write(tmp_path / "a.rec", [image(b"x", 0, id) for id in (40, 7, 19)])
    path.with_suffix(".idx").write_text("7\t0\n19\t40\n40\t80\n")
    recordio.write_index(path)
    records = recordio.open(path)
    assert [recordio.unpack_image(r)[2] for r in records] == records.keys.tolist() == [7, 19, 40]


def test_the_index_of_another_file_is_set_aside(tmp_path):
    path = write(tmp_path / "a.rec", [image(b"x", 0, id) for id in (9, 4)])
    for backup in ("a.idx.old", "a.idx.old1"):
        path.with_suffix(".idx").write_text(foreign := "a\t0\nb\t12\nc\t24\n")
        assert recordio.write_index(path).backup == str(tmp_path / backup)
        assert (tmp_path / backup).read_text() == foreign
        assert recordio.open(path).keys.tolist() == [9, 4]


def test_repair_leaves_the_index_of_its_source(tmp_path):
    write(tmp_path / "a.rec", numbered(3)).rename(tmp_path / "a")
    pytest.raises(ValueError, recordio.repair, tmp_path / "a", tmp_path / "a.rec")


@pytest.mark.parametrize(
    "keys", [[10, 11], [-1, 2**70], ["cat", "a/b: é%41.jpg", "007", "7", "x" * 500, "x" * 501]]
)
def test_extract_then_pack_keeps_keys(tmp_path, keys):
    payloads = [image(JPEG, 1, 10 + n) for n in range(len(keys))]
    recordio.extract(recordio.open(write(tmp_path / "a.rec", payloads, keys)), tmp_path / "out")
    recordio.pack(tmp_path / "out/labels.lst", tmp_path / "b.rec")
    packed = recordio.open(tmp_path / "b.rec")
    assert packed.keys.tolist() == keys and payloads_of(packed) == payloads


def test_pack_shuffles_by_seed_and_each_image_keeps_its_key(tmp_path, command):
    for n in range(30):
        (tmp_path / "in" / str(n % 3)).mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / str(n % 3) / f"{n}.jpg").write_text(str(n))

    def packed(*options):
        assert command("pack", tmp_path / "in", tmp_path / "a.rec", "--force", *options)[0] == 0
        records = recordio.open(tmp_path / "a.rec")
        return list(zip(records.keys.tolist(), payloads_of(records), strict=True))

    shuffled = packed("--shuffle")
    assert shuffled != packed() == sorted(shuffled)
    assert shuffled == packed("--shuffle", "--seed", "0") != packed("--shuffle", "--seed", "1")


@pytest.mark.parametrize("tool", [recordio.write_index, recordio.repair, recordio.pack])
def test_no_tool_replaces_its_own_source(tmp_path, tool):
    path = write(tmp_path / "a.rec", numbered(3))
    before = path.read_bytes()
    with pytest.raises(ValueError, match="the source itself"):
        tool(path, path)
    assert path.read_bytes() == before
