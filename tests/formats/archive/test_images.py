import pytest

import laymap
from laymap.formats import archive
from tests.formats.archive.files import tar_bytes, write_tar, write_zip


def labelled(path, names, **options):
    images = archive.open_images(write_zip(path, [(name, name) for name in names]), **options)
    return {bytes(body).decode(): images.classes[label] for body, label in images}


def test_shards_agree_on_labels_whichever_classes_each_holds(tmp_path):
    write_tar(tmp_path / "0.tar", [("./train/dog/0.JPG", b"0")])
    write_zip(tmp_path / "1.zip", [("train/emu/1.png", b"1"), ("train/cat/2.jpeg", b"2")])
    write_tar(tmp_path / "2.tar", [("README", b""), ("bee.tar", tar_bytes([("x/3.jpg", b"3")]))])
    images = archive.open_images(tmp_path)
    assert images.classes == ("bee", "cat", "dog", "emu")
    assert [(bytes(body), n) for body, n in images] == [(b"0", 2), (b"1", 3), (b"2", 1), (b"3", 0)]
    assert images.keys[3] == "bee.tar/x/3.jpg"


def test_hidden_and_other_files_are_passed_over(tmp_path):
    names = ["cat/0.jpg", "cat/.1.jpg", "cat/.ipynb_checkpoints/0.jpg", "dog/notes.txt"]
    assert labelled(tmp_path / "a.zip", names) == {"cat/0.jpg": "cat"}


def test_unclear_classes_need_a_root(tmp_path):
    path, names = tmp_path / "a.zip", ["d/train/cat/images/0.jpg", "d/val/dog/1.jpg"]
    with pytest.raises(laymap.FormatError, match=r"a\.zip: .*'d/val/dog'.*root="):
        labelled(path, names)
    assert labelled(path, names, root="./d/train/") == {names[0]: "cat"}
    with pytest.raises(laymap.FormatError, match="no image in a subfolder of 'd/tra'"):
        labelled(path, names, root="d/tra")
    with pytest.raises(laymap.FormatError, match="no folder"):
        labelled(path, ["0.jpg", "cat/1.jpg"])
    assert labelled(path, ["0.jpg", "cat/1.jpg"], root="") == {"cat/1.jpg": "cat"}


def test_inner_tars_of_two_splits_need_a_root(tmp_path):
    inner = tar_bytes([("0.jpg", b"0")])
    path = write_tar(tmp_path / "a.tar", [("train/cat.tar", inner), ("val/cat.tar", inner)])
    with pytest.raises(laymap.FormatError, match="root="):
        archive.open_images(path)
    assert archive.open_images(path, "val").keys.tolist() == ["val/cat.tar/0.jpg"]
