import json

import numpy as np
import pytest
from PIL import ExifTags, Image

from input_pipelines.dataset import numbered, split_named_in
from input_pipelines.disk import fingerprint
from input_pipelines.errors import DataError
from input_pipelines.formats.objects import coco, voc
from input_pipelines.synthetic import scenes
from tests.support import folders, jobs

FORMATS = {"voc": (folders.write_voc, voc.read), "coco": (folders.write_coco, coco.read)}


@pytest.mark.parametrize("kind", FORMATS)
def test_what_is_written_reads_back(kind, tmp_path):
    write, read = FORMATS[kind]
    examples = folders.some_scenes(6)
    dataset = read(write(tmp_path, examples)).with_classes(numbered(scenes.SHAPES))
    for record, expected in zip(dataset.split("all"), examples, strict=True):
        found = record.load()
        np.testing.assert_array_equal(found.image, expected.image)
        np.testing.assert_array_equal(found.objects.boxes, expected.objects.boxes)
        np.testing.assert_array_equal(found.objects.labels, expected.objects.labels)


@pytest.mark.parametrize(
    ("folder", "read", "classes", "splits"),
    [
        ("bccd", voc.read, 3, {"train": 205, "val": 87, "test": 72, "trainval": 292}),
        ("coco_mini", coco.read, 80, {"train": 80, "val": 79}),
        ("formats/coco_cvat", coco.read, 20, {"all": 3}),
        ("formats/coco_roboflow", coco.read, 10, {"val": 2}),
    ],
)
def test_real_sets(folder, read, classes, splits, real_data):
    dataset = read(real_data / folder)
    assert len(dataset.classes) == classes
    assert {name: len(records) for name, records in dataset.splits.items()} == splits
    assert all(records[0].load().image.ndim == 3 for records in dataset.splits.values())


BOX = "<annotation><object><name>a</name><bndbox>{}</bndbox></object></annotation>"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<annotation>", "not valid XML"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>', "entities"),
        (BOX.format("<xmin>one</xmin>"), "needs four numbers"),
        ("<annotation><object/></annotation>", "no <name>"),
        ("<annotation/>", "but no image"),
    ],
)
def test_bad_voc_file_is_named(content, message, tmp_path):
    (tmp_path / "bad.xml").write_text(content)
    with pytest.raises(DataError, match=f"(?=.*bad.xml).*{message}"):
        voc.read(tmp_path)


def edited_coco(root, **changes):
    file = folders.write_coco(root, folders.some_scenes(2)) / "labels.json"
    document = json.loads(file.read_text())
    document["annotations"][0] |= changes
    file.write_text(json.dumps(document))
    return root


@pytest.mark.parametrize("changes", [{"category_id": 999}, {"image_id": 999}, {"bbox": [1, 2]}])
def test_bad_coco_annotation_is_named(changes, tmp_path):
    with pytest.raises(DataError, match=rf"labels\.json.*{next(iter(changes))}"):
        coco.read(edited_coco(tmp_path, **changes))


@pytest.mark.parametrize(("bbox", "note"), [([5, 5, 0, 3], "Skipped"), ([9, 9, -4, -4], "Mended")])
def test_faulty_boxes_are_counted(bbox, note, tmp_path):
    dataset = coco.read(edited_coco(tmp_path, bbox=bbox))
    assert dataset.notes[0].startswith(note)
    boxes = dataset.split("all")[0].objects.boxes
    assert (boxes[:, 2:] > boxes[:, :2]).all()


def test_the_held_out_split_is_stable_and_announced(tmp_path):
    def validation_names(count):
        root = folders.write_coco(tmp_path / str(count), folders.some_scenes(count))
        chosen = jobs.data("centernet", {"data.path": str(root)})
        assert "chosen by group" in chosen.notes[0]
        assert len(chosen.split("train")) + len(chosen.split("val")) == count
        return {record.name for record in chosen.split("val")}

    assert len(validation_names(2)) == 1
    assert validation_names(40) <= validation_names(60)


def test_fingerprint_sees_pixels_labels_and_missing_files(tmp_path):
    examples = folders.some_scenes(3)
    root = folders.write_voc(tmp_path / "a", examples)
    before = fingerprint.take([voc.read(root)])
    moved = root.rename(tmp_path / "b")
    assert not fingerprint.changes(before, fingerprint.take([voc.read(moved)]))
    folders.save_image(moved / f"JPEGImages/{examples[0].name}.png", examples[1].image)
    label = moved / f"Annotations/{examples[2].name}.xml"
    label.write_text(label.read_text().replace("<xmax>", "<xmax>1", 1))
    dataset = voc.read(moved)
    assert fingerprint.changes(before, fingerprint.take([dataset]))[0].startswith("all: 2 changed")
    (moved / f"JPEGImages/{examples[1].name}.png").unlink()
    with pytest.raises(DataError, match=examples[1].name):
        fingerprint.take([dataset])


@pytest.mark.parametrize(
    ("declared", "shape"), [((40, 100), (100, 40)), ((100, 40), (40, 100)), ((50, 20), None)]
)
def test_exif_rotation_follows_the_size_that_the_labels_declare(declared, shape, tmp_path):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (100, 40)).save(tmp_path / "a.jpg", exif=tags)
    size = "<size><width>{}</width><height>{}</height></size>".format(*declared)
    (tmp_path / "a.xml").write_text(f"<annotation>{size}</annotation>")
    dataset = voc.read(tmp_path)
    if shape:
        assert dataset.split("all")[0].load().image.shape[:2] == shape
    else:
        with pytest.raises(DataError, match=r"a\.jpg.*resized"):
            dataset.split("all")[0].load()


def test_split_names():
    names = ("instances_val2017", "train_val", "Valid", "dev", "test-dev", "interval")
    assert list(map(split_named_in, names)) == ["val", "trainval", "val", "val", "test", None]


def test_relabelled_records_list_their_objects_without_being_loaded(tmp_path):
    dataset = coco.read(folders.write_coco(tmp_path, folders.some_scenes(3)))
    for record in dataset.with_classes(numbered(scenes.SHAPES[:0:-1])).split("all"):
        np.testing.assert_equal(vars(record.objects), vars(record.load().objects))
