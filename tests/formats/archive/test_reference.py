"""Archives that GNU tar, Info-ZIP, Java and the webdataset package wrote."""

import hashlib
import re

import pytest

import laymap
from laymap.formats import archive, webdataset
from tests.formats.archive.files import items, samples
from tests.support import expected, reference

FILES = expected("containers/expected.json")["files"]
SHARDS = expected("recordio/expected.json")["webdataset"]
ARCHIVES = [name for name in FILES if name.endswith((".tar", ".tgz", ".zip"))]
READABLE = [name for name in ARCHIVES if "refuse" not in FILES[name]]
REFUSALS = {
    "public/webdataset_sample.tgz": "gunzip",
    "tar/gzipped.tar": "gunzip",
    "tar/sparse_gnu.tar": r"'0\.bin'.*sparse",
    "tar/sparse_posix.tar": r"'0\.bin'.*sparse",
    "tar/truncated.tar": r"2\.txt' at byte \d+.*cut short",
    "zip/encrypted.zip": "encrypted",
    "zip/truncated.zip": "cut short",
}


@pytest.fixture(params=[True, False], ids=["mapped", "read"])
def mmap(request):
    return request.param


def path_of(name):
    return reference(f"containers/{name}")


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def hashed(records):
    return [
        {"key": key, "fields": {name: sha256(data) for name, data in fields.items()}}
        for key, fields in samples(records)
    ]


@pytest.mark.parametrize("name", READABLE)
def test_members(name, mmap):
    facts = FILES[name]
    listed = facts.get("members_ignore_zeros", facts["members"])
    wanted = [(own["name"], own["sha256"]) for own in listed]
    wanted = [pair for pair in wanted if not re.search(r"/\._|\.DS_Store", pair[0])]
    if name == "zip/symlink.zip":  # zipfile gives the link's text, and we its target.
        wanted = list((dict(wanted) | {"l/2.cls": dict(wanted)["l/0.cls"]}).items())
    # In this encoding, unmarked names are those that zipfile gives.
    records = archive.open(path_of(name), encoding="cp437", mmap=mmap)
    found = [(key, sha256(data)) for key, data in items(records)]
    if name.startswith("public/"):
        assert len(found) == facts["member_count"]
        found = found[: len(wanted)]
    assert found == wanted
    assert laymap.check(path_of(name)) == []


@pytest.mark.parametrize("name", [name for name in READABLE if "samples" in FILES[name]])
def test_samples(name, mmap):
    facts, records = FILES[name], webdataset.open(path_of(name), mmap=mmap)
    if name in ("tar/links.tar", "tar/concatenated.tar"):  # Upstream drops some of their files.
        listed = facts.get("members_ignore_zeros", facts["members"])
        found = {f"{s['key']}.{f}": h for s in hashed(records) for f, h in s["fields"].items()}
        assert len(records) == 3 and found == {own["name"]: own["sha256"] for own in listed}
    elif "samples_without_litter" in facts:
        assert hashed(records) == facts["samples_without_litter"]
    else:
        assert hashed(records)[:20] == facts["samples"] and len(records) == facts["count"]
        joined = b"".join(own[field] for _, own in samples(records) for field in sorted(own))
        assert sha256(joined) == facts["sha256"]


@pytest.mark.parametrize("name", SHARDS)
def test_samples_in_each_dialect(name, mmap):
    assert hashed(webdataset.open(reference(f"recordio/{name}"), mmap=mmap)) == [
        {"key": own["key"], "fields": {f: facts["sha256"] for f, facts in own["fields"].items()}}
        for own in SHARDS[name]["samples"]
    ]


@pytest.mark.parametrize("name", [name for name in ARCHIVES if name not in READABLE])
def test_refusals(name, mmap):
    for opener in (archive.open, laymap.open, *[webdataset.open] * ("zip" not in name)):
        with pytest.raises(laymap.FormatError, match=REFUSALS[name]) as caught:
            opener(path_of(name), mmap=mmap)
        assert caught.value.path.endswith(name)


def test_a_repeated_field_is_refused():
    with pytest.raises(laymap.FormatError, match=r"sample '0' at byte 2560.*'txt' twice"):
        webdataset.open(path_of("tar/duplicate_field.tar"))


def test_unmarked_names():
    assert archive.open(path_of("zip/infozip_utf8.zip")).keys[0] == "u/größe_猫.txt"
    assert archive.open(path_of("zip/infozip_gbk.zip"), encoding="gbk").keys[0] == "g/猫.txt"


@pytest.mark.parametrize(
    "name", ["tar/class_folders.tar", "zip/java.zip", "zip/prepended.zip", "tar/tar_of_tars.tar"]
)
def test_images_by_class(name, mmap):
    images = archive.open_images(path_of(name), mmap=mmap)
    suffixes = (".JPEG",) if "of_tars" in name else (".JPEG", ".png")
    assert sorted((images.classes[label], sha256(body)) for body, label in images) == sorted(
        (own["name"].split("/")[1], own["sha256"])
        for own in FILES["tar/class_folders.tar"]["members"]
        if own["name"].endswith(suffixes)
    )
    assert images.classes == ("n01440764", "n01443537", "n01484850")


def test_litter_is_no_image():
    images = archive.open_images(path_of("zip/macos_litter.zip"))
    assert images.keys.tolist() == ["pets/cat/0.jpg", "pets/dog/1.jpg"]


def test_check_reports_split_samples_and_uneven_fields():
    split, *uneven = laymap.check(path_of("tar/unsorted.tar"), "webdataset")
    assert "3 keys, such as '0', do not lie together" in split and len(uneven) == 2
    (problem,) = laymap.check(f"{path_of('tar/shards')}/train-{{0000..0002}}.tar", "webdataset")
    assert "train-0001.tar: 1 of 10 samples lack the field 'txt', such as '000005'" in problem
