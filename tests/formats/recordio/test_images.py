import pickle

import numpy as np
import pytest

import laymap
from laymap.formats import recordio
from laymap.formats.recordio.heads import Heads
from laymap.storage import cache
from tests.formats.recordio.files import image, write, write_faces
from tests.support import let_settle


@pytest.mark.parametrize("index", [None, False])
@pytest.mark.parametrize("meta_at", [0, 3, 6, None])
@pytest.mark.parametrize("meta", [None, [8, 12], [6, 8]])
def test_a_face_set_shows_only_images_whatever_its_rounded_ranges_say(
    tmp_path, meta_at, meta, index
):
    images = recordio.open_images(
        write_faces(tmp_path, [3, 1, 2], meta_at=meta_at, meta=meta), index
    )
    images = pickle.loads(pickle.dumps(images))
    assert [(bytes(body), label) for body, label in images] == [
        (b"jpeg", n) for n in (0, 0, 0, 1, 2, 2)
    ]
    assert images.labels.dtype == np.int64 and images[2:5].labels.tolist() == [0, 1, 2]
    if index is None:
        assert images.by_key(4)[1] == 1
        pytest.raises(KeyError, images.by_key, 0)


def test_check_compares_a_face_sets_counts(tmp_path):
    path = write_faces(tmp_path, [3, 1, 2])
    (tmp_path / "property").write_bytes(b"\xef\xbb\xbf3, 112,112\r\n6\r\n")
    assert laymap.check(path) == []
    write_faces(tmp_path, [3, 1, 2, 1], meta=[9, 13])
    assert ["disagree" in problem for problem in laymap.check(path)] == [True] * 3


@pytest.mark.parametrize("body", [b"x", b""])
def test_vector_labels_at_key_0_make_no_face_set(tmp_path, body):
    images = recordio.open_images(write(tmp_path / "a.rec", [image(body, [1.0, 2.5])] * 2))
    assert not images.is_face_set and images.labels.tolist() == [[1, 2.5]] * 2


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("mmap", [True, False])
def test_labels_of_unequal_length_are_padded(tmp_path, order, mmap):
    labels = [3.0, [1.0, -1804698880.0, 2.0], [5.0]] * 10  # The odd one is the magic.
    path = write(
        tmp_path / "a.rec", [image(b"", label, order=order) for label in labels], order=order
    )
    wanted = [[3, np.nan, np.nan], labels[1], [5, np.nan, np.nan]] * 10
    np.testing.assert_array_equal(recordio.open_images(path, mmap=mmap).labels, wanted)


def test_labels_are_cached(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MIN_WORK_BYTES", 0)
    path = write_faces(tmp_path, [2, 1])
    let_settle()
    first = recordio.open_images(path).labels
    monkeypatch.setattr(Heads, "read", None)
    assert recordio.open_images(path).labels.tolist() == first.tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("payload", "message"), [(b"short", "image header"), (image(b"x", 0.5), "whole number")]
)
def test_a_record_that_is_no_image_is_named(tmp_path, payload, message):
    images = recordio.open_images(write(tmp_path / "a.rec", [image(b"x", 1), payload]), faces=True)
    for read in (lambda: images[1], lambda: images.batch([0, 1]), lambda: images.labels):
        with pytest.raises(laymap.FormatError, match=rf"a\.rec: record 1 at byte 36.*{message}"):
            read()


@pytest.mark.parametrize("label", [1.0, [2, 4, 0, 0, 0, 0], [2, 5, 1], [np.nan, 5], [9, 5]])
def test_boxes_refuses_other_labels(label):
    pytest.raises(laymap.FormatError, recordio.boxes, label)


@pytest.mark.parametrize("people", [20, 400])
@pytest.mark.parametrize("arrangement", ["renumbered", "split", "every other line"])
def test_identities_stay_hidden_however_a_set_is_arranged(tmp_path, people, arrangement):
    path = write_faces(tmp_path, [2] * people, body=bytes(20))
    records, count = recordio.open(path), 2 * people
    payloads, keys = list(map(bytes, records)), records.keys.tolist()
    if arrangement == "renumbered":
        write(path, payloads)
    elif arrangement == "split":
        write(tmp_path / "a.rec", payloads[: count + 5], keys[: count + 5])
        write(path, payloads[count + 5 :], keys[count + 5 :])
    else:
        lines = path.with_suffix(".idx").read_text().splitlines(keepends=True)
        path.with_suffix(".idx").write_text("".join(lines[::2]))
        count = people
    images = recordio.open_images(tmp_path)
    assert len(images) == count and all(len(body) for body, _ in images)


@pytest.mark.parametrize("index", [None, False])
def test_a_default_id_makes_no_meta_record(tmp_path, index):
    path = write(tmp_path / "a.rec", [image(b"x", 1), image(b"", [2, 3])])
    assert len(recordio.open_images(path, index)) == 2


def test_check_blames_a_missing_image_and_not_the_identities(tmp_path):
    path = write_faces(tmp_path, [2, 2])
    records = recordio.open(path)
    kept = records.select(records.keys != 2)
    write(path, list(map(bytes, kept)), kept.keys.tolist())
    (problem,) = laymap.check(path)
    assert "disagree on images: expected 4" in problem and "found 3" in problem
