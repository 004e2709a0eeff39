"""The folder layouts of common tools and public sets, and those that must not pass for others."""

import numpy as np
import pytest

from input_pipelines.errors import DataError
from tests.support.cases import HEIGHT, WIDTH, examples, names, put, read
from trainers.problems import recognition

MASK = np.tri(HEIGHT, WIDTH, dtype=np.uint8)
PHOTO = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
LINE = "0 .5 .5 .2 .2"
COCO = {
    "images": [{"id": 1, "file_name": "a.png"}],
    "categories": [{"id": 1, "name": "cat"}],
    "annotations": [{"image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9]}],
}
SEGMENT = {"image_id": 1, "file_name": "a.png", "segments_info": [{"id": 1, "category_id": 1}]}
BOX = '<box label="cat" xtl="1" ytl="1" xbr="9" ybr="9"/>'
CVAT = f'<annotations><image name="a.png">{BOX}</image></annotations>'


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("road_seg/rgb/a.png", "road_seg/gt/a.png"),
        ("frames/images/a.png", "masks/images/a.png"),
        ("images_512/a.png", "masks_v2/a.png"),
        ("images/vis/a.png", "masks/vis/a.png"),
        ("images/img_1.png", "masks/mask_1.png"),
        ("1_sat.png", "1_mask.png"),
        ("input/a.png", "GroundTruth/a_segmentation.png"),
        ("images/a.png", "segmentations/a.png"),
        ("photos/a.png", "SegmentationClass/a.png"),
    ],
)
def test_a_mask_finds_its_image(image, mask, tmp_path):
    [example] = examples(read("segmentation", put(tmp_path, {image: PHOTO, mask: MASK})))
    np.testing.assert_array_equal(example.image, PHOTO)


@pytest.mark.parametrize(
    ("file", "folder"),
    [
        ("panoptic.json", "panoptic"),
        ("train.json", "train"),
        ("panoptic.json", "masks"),
        ("annotations/panoptic_val.json", "panoptic_val"),
    ],
)
def test_panoptic_ids_are_not_taken_for_their_image(file, folder, tmp_path):
    files = {file: COCO | {"annotations": [SEGMENT]}, "photos/a.png": PHOTO}
    put(tmp_path, files | {f"{folder}/a.png": np.dstack([MASK, 0 * MASK, 0 * MASK])})
    [example] = examples(dataset := read("segmentation", tmp_path))
    np.testing.assert_array_equal(example.image, PHOTO)
    assert not dataset.problems


def test_a_mask_never_stands_in_for_a_missing_image(tmp_path):
    files = {"labels/a.txt": LINE, "labels/b.txt": LINE, "images/a.png": None, "masks/b.png": MASK}
    assert [x.name for x in examples(read("centernet", put(tmp_path, files)))] == ["images/a.png"]


@pytest.mark.parametrize(
    ("task", "image", "labels", "content"),
    [
        ("centernet", "download/{}/a.png", "download/{}/_annotations.coco.json", COCO),
        ("centernet", "images/{}_day/a.png", "annotations/instances_{}_day.json", COCO),
        ("centernet", "download/{}/images/a.png", "download/{}/annotations.xml", CVAT),
        ("centernet", "images/{}/a.png", "annotations/{}.xml", CVAT),
        ("see", "all_data/en_{}/a.png", "all_data/en_{}/labels.csv", "filename,words\na.png,x"),
    ],
)
def test_splits_are_found_in_any_wrapping(task, image, labels, content, tmp_path):
    for split in ("train", "val"):
        put(tmp_path, {image.format(split): None, labels.format(split): content})
    assert {k: len(x) for k, x in read(task, tmp_path).splits.items()} == {"train": 1, "val": 1}


def test_labelme_takes_the_split_of_the_image_that_it_names(tmp_path):
    shape = {"label": "cat", "points": [[0, 0], [9, 0], [9, 9]]}
    put(
        tmp_path,
        {"val/a.png": None, "ann/a.json": {"shapes": [shape], "imagePath": "../val/a.png"}},
    )
    assert list(read("centernet", tmp_path).splits) == ["val"]


def test_cvats_camvid_list_starts_paths_with_a_slash(tmp_path):
    files = {"Train.txt": "/Train/a.png Trainannot/a.png", "Trainannot/a.png": MASK}
    assert len(examples(read("segmentation", put(tmp_path, files | {"Train/a.png": None})))) == 1


def test_a_voc_test_split_counts_if_it_has_masks(tmp_path):
    for split in ("Train", "Test"):
        put(tmp_path, {f"JPEGImages/{split}.png": None, f"SegmentationClass/{split}.png": MASK})
        put(tmp_path, {f"ImageSets/Segmentation/{split}.txt": split})
    assert read("segmentation", tmp_path).splits.keys() == {"train", "test"}


def test_an_image_labelled_in_another_format_is_no_background(tmp_path):
    files = {"a.png": None, "a.txt": LINE, "b.png": None, "pets.names": "cat"}
    put(tmp_path, files | {"b.json": [{"annotations": [{"label": "cat"}]}]})
    dataset = read("centernet", tmp_path)
    assert ([x.name for x in examples(dataset)], names(dataset)) == (["a.png"], ["cat"])
    assert dataset.problems[0].file == str(tmp_path / "b.json")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"images/a.png": PHOTO, "masks/b.png": MASK}, "seems to be a mask"),
        ({"a/image.png": PHOTO, "a/mask.png": MASK, "b/image.png": PHOTO}, "seems to be a mask"),
        ({"train/a.png": PHOTO, "valid/b.png": PHOTO}, "no labels"),
        ({"images/a.png": PHOTO, "x/task-1-annotation-1-by-1-tag-cat-0.png": MASK}, "Label Studio"),
        ({"imgsFine/a.png": PHOTO, "gtFine/a_gtFine_labelIds.png": MASK}, "as CVAT writes"),
        ({"a.xml": "<annotation><object><name>a</name><segm/></object></annotation>"}, "LabelMe 3"),
        ({"a.ndjson": '{"type": "dataset"}'}, "NDJSON"),
        ({"a.jsonl": '{"detection": {"instances": []}}'}, "ODVG"),
        ({"a.txt": '{"filename": "a.png", "text": "x"}'}, "JSON lines"),
        ({"a.txt": '["a.png", "b.png"]\tx'}, "several images per text"),
        ({"a.txt": "0--a/a.jpg\n1\n1 1 5 5 0 0 0 0 0 0"}, "WIDER Face"),
    ],
)  # fmt: skip
def test_what_is_not_read_passes_for_nothing_else(files, message, tmp_path):
    with pytest.raises(DataError, match=message):
        recognition.recognise(str(put(tmp_path, files)))


def test_a_class_of_photos_may_be_called_masks(tmp_path):
    put(tmp_path, {"gloves/a.png": PHOTO, "masks/b.png": PHOTO})
    assert recognition.recognise(str(tmp_path))[0] == "classification"
