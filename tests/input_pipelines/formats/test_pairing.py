"""Pairing labels with images is never a guess, and folder names are only hints."""

import numpy as np
import pytest

from input_pipelines.errors import DataError
from tests.support.cases import HEIGHT, WIDTH, examples, names, put, read
from trainers.problems import recognition

BOX = "<bndbox><xmin>2</xmin><ymin>2</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
MASK = np.tri(HEIGHT, WIDTH, dtype=np.uint8)
LABELS = {
    "xml": ("centernet", f"<annotation><object><name>a</name>{BOX}</object></annotation>"),
    "txt": ("centernet", "0 .5 .5 .2 .2"),
    "json": ("centernet", {"shapes": [{"label": "a", "points": [[0, 0], [9, 0], [9, 9]]}]}),
    "png": ("segmentation", MASK),
}


def paired(root, kind, labels, images):
    task, content = LABELS[kind]
    put(
        root,
        {f"{x}.{kind}": content for x in labels}
        | {f"{x}.jpg": MASK * 99 + n for n, x in enumerate(images)},
    )
    dataset = read(task, root)
    folders = {(root / f"{x}.jpg").read_bytes(): x.rpartition("/")[0] for x in images}
    used = {k: [folders[x.image_file()] for x in split] for k, split in dataset.splits.items()}
    return used, {str(x.file).removeprefix(f"{root}/").rpartition("/")[0] for x in dataset.problems}


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize(
    ("labels", "images", "used", "reported"),
    [
        (["labels/0"], ["scans/0"], {"all": ["scans"]}, set()),
        (["labels/0"], ["vis/0"], {"all": ["vis"]}, set()),
        (["labels/val/0"], ["images/valid/0"], {"val": ["images/valid"]}, set()),
        (["labels/0"], ["a_visualization/0", "scans/0"], {"all": ["scans"]}, {"a_visualization"}),
        (["labels/0"], ["images/0", "drafts/0"], {"all": ["images"]}, {"drafts"}),
        (["labels/0", "labels_old/0"], ["images/0"], {"all": ["images"]}, {"labels_old"}),
        (["labels/c1/0", "labels/c3/0"], ["images/c1/0"], {"all": ["images/c1"]}, {"labels/c3"}),
        (["labels/0", "labels/1"], ["left/0", "right/0", "left/1"], {"all": ["left"]},
            {"labels", "left", "right"}),
    ],
)  # fmt: skip
def test_labels_find_their_own_images(kind, labels, images, used, reported, tmp_path):
    assert paired(tmp_path, kind, labels, images) == (used, reported)


def test_two_different_label_files_for_one_image_are_refused(tmp_path):
    files = {"images/a.jpg": None, "labels/a.txt": "0 .5 .5 .2 .2"}
    with pytest.raises(DataError, match=r"Both .*a\.txt and .*a\.txt"):
        read("centernet", put(tmp_path, files | {"annotations/a.txt": "0 .5 .5 .3 .3"}))


def yolo_set(folder):
    return {f"{folder}/images/a.jpg": None, f"{folder}/labels/a.txt": "0 .5 .5 .2 .2"}


def test_another_sets_yaml_names_no_classes(tmp_path):
    others = {"data.yaml": "train: cars/images\nnames: [car]", "fruit/classes.txt": "apple"}
    put(tmp_path, yolo_set("fruit") | yolo_set("train") | others)
    assert names(read("centernet", tmp_path / "fruit")) == ["apple"]
    assert names(read("centernet", tmp_path / "train")) == ["car"]


def test_each_set_in_a_folder_has_its_own_yaml(tmp_path):
    configs = {"a/data.yaml": "names: [cat, dog]", "b/data.yaml": "names: [dog, cat]"}
    dataset = read("centernet", put(tmp_path, yolo_set("a") | yolo_set("b") | configs))
    assert [names(dataset)[x.objects.labels[0]] for x in examples(dataset)] == ["cat", "dog"]


@pytest.mark.parametrize("given", ["mine", "mine/data.yaml"])
def test_a_yaml_may_lead_outside_and_say_valid_for_val(given, tmp_path):
    config = "train: [train/images, ../more/images]\nval: ../valid/images\ntest: gone\nnames: [a]"
    put(tmp_path, yolo_set("mine/train") | yolo_set("mine/val") | yolo_set("more"))
    dataset = read("centernet", put(tmp_path, {"mine/data.yaml": config}) / given)
    assert {name: len(x) for name, x in dataset.splits.items()} == {"train": 2, "val": 1}
    assert all(len(example.objects) for example in examples(dataset))
    assert "test: gone" in dataset.problems[0].detail


def test_coco_finds_its_images_in_any_folder_and_names_what_it_skips(tmp_path):
    def document(name):
        item = {"image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9]}
        images, classes = [{"id": 1, "file_name": name}], [{"id": 1, "name": "a"}]
        return {"images": images, "categories": classes, "annotations": [item]}

    files = {f"scans/{x}/a.jpg": None for x in ("training", "valid")} | {"b.jpg": None}
    files |= {"train.json": document("a.jpg"), "val.json": document("a.jpg"), "test.json": ""}
    dataset = read("centernet", put(tmp_path, files | {"stuffed_toys.json": document("b.jpg")}))
    folders = {k: x[0].table.image(x[0].row)[1].split("/")[-2] for k, x in dataset.splits.items()}
    assert folders == {"train": "training", "val": "valid", "all": tmp_path.name}
    assert [problem.file for problem in dataset.problems] == [str(tmp_path / "test.json")]


@pytest.mark.parametrize(
    ("name", "content", "known"),
    [
        ("ds/ann/a.jpg.json", {"objects": [{"classTitle": "a"}]}, "Supervisely"),
        ("x.json", [{"annotations": [{"label": "a", "coordinates": {"x": 1}}]}], "Create ML"),
        ("train.csv", "ImageId,ClassId,EncodedPixels\na.jpg,1,5 3", "run lengths"),
        ("x.txt", 'ds/img/a.jpg\t[{"transcription": "a", "points": []}]', "text detection"),
        ("ds/label_2/a.txt", "Car 0.00 0 -1.5 1 2 3 4 1.6 1.6 3.6 -0.6 1.7 46.7 -1.5", "KITTI"),
    ],
)
def test_a_foreign_format_is_refused_by_name(name, content, known, tmp_path):
    put(tmp_path, {"ds/img/a.jpg": None, "other/img/b.jpg": None, name: content})
    for attempt in (lambda: read("fcis", tmp_path), lambda: recognition.recognise(str(tmp_path))):
        with pytest.raises(DataError, match=f"{name} is .*{known}"):
            attempt()


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("labels.csv", 'filename,words\n0.png,1, 250\n1.png,"a,b"', ["1, 250", "a,b"]),
        ("labels.tsv", '0.png\t"\n1.png\tStop"', ['"', 'Stop"']),
        ("labels.csv", 'file,text\n0.png,"two\nlines"\n1.png,5"', ["two lines", '5"']),
        ("rec_gt.txt", '0.png\t"Hi"\n1.png\tb', ['"Hi"', "b"]),
        ("gt.txt", '0.png, "a, b"\n1.png, "5\\""', ["a, b", '5"']),
        ("gt.txt", "file text\n0.png a\n1.png b", ["a", "b"]),
    ],
)
def test_rows_of_text(name, content, texts, tmp_path):
    put(tmp_path, {"crops/0.png": None, "crops/1.png": None, name: content})
    assert [example.text for example in examples(read("see", tmp_path))] == texts


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "0.pgn zero\n1.png one", r"line 1.*0\.pgn"),
        ("a.csv", "0.pgn,zero\n1.png,one", r"line 1.*0\.pgn"),
        ("a.csv", "file,text\n0.png,1,250\n1.png,one", "more columns than titles"),
        ("a.txt", "0.png zero\n0.png one", "listed as 'zero' and as 'one'"),
    ],
)
def test_doubtful_rows_are_refused(name, content, message, tmp_path):
    with pytest.raises(DataError, match=message):
        read("see", put(tmp_path, {"0.png": None, "1.png": None, name: content}))


def test_ppocrlabels_own_files_are_no_data(tmp_path):
    files = {"Label.txt": 'page.jpg\t[{"transcription": "a"}]', "fileState.txt": "page.jpg\t1"}
    files |= {"rec_gt.txt": "crop_img/0.jpg\tamber", "page.jpg": None, "crop_img/0.jpg": None}
    assert [example.text for example in examples(read("see", put(tmp_path, files)))] == ["amber"]
