"""Tables of boxes, Label Studio's JSON, mask files per object or class, and lists."""
# ruff: noqa: E501

import numpy as np
import pytest

from input_pipelines.errors import DataError
from tests.input_pipelines.formats.test_accounting import bare, blob, each, photo, sizes, voc
from tests.support.cases import examples, names, put, read, whole_masks

BOXES = [[5, 10, 20, 30], [35, 4, 55, 38]]


def boxes_of(dataset):
    example = examples(dataset)[0]
    return [names(dataset)[x] for x in example.objects.labels], example.objects.boxes.round(
        3
    ).tolist()


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a.csv", "filename,width,height,class,xmin,ymin,xmax,ymax\n0.png,60,40,peg,5,10,20,30\n0.png,60,40,tile,35,4,55,38"),
        ("a.csv", "Label;Image;X;Y;W;H\npeg;0;5;10;15;20\ntile;0;35;4;20;34"),
        ("a.csv", 'image_id,width,height,bbox,class\n0,60,40,"[5, 10, 15, 20]",peg\n0,60,40,"[35, 4, 20, 34]",tile'),
        ("a.csv", "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\npeg,5,10,15,20,0.png,60,40\ntile,35,4,20,34,0.png,60,40"),
        ("a.tsv", "file\tx_center\ty_center\tw\th\tclass\n0.png\t.208333\t.5\t.25\t.5\tpeg\n0.png\t.75\t.525\t.333333\t.85\ttile"),
        ("a.csv", "images/0.png,5,10,20,30,peg\nimages/0.png,35,4,55,38,tile\nimages/1.png,,,,,"),
        ("gt.txt", "0.png;5;10;20;30;0\n0.png;35;4;55;38;1"),
        ("gt.txt", "0.png peg 5 10 20 30\n0.png tile 35 4 55 38"),
        ("images/Label/0.txt", "peg 5.0 10.0 20.0 30.0\ntile 35 4 55 38"),
    ],
)  # fmt: skip
def test_a_table_of_boxes(file, text, tmp_path):
    put(tmp_path, each("images/{}.png", count=2) | {file: text, "classes.txt": "peg\ntile"})
    problem, dataset = bare(tmp_path)
    assert (problem, boxes_of(dataset)) == ("detection", (["peg", "tile"], BOXES))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.png 12 12 14 16 peg", r"can be read as \(x0, y0, x1, y1, class\) or as \(left, top"),
        ("image;xmin;ymin;xmax;ymax\n0.png;1;2;1,300;4", "separator of thousands"),
        ("0.png,100,200,300,400,peg", "do not fit their images"),
        ("image,xmin,ymin,xmax,ymax\n0.png,1,2,,4", "line 2: a box needs four numbers"),
    ],
)
def test_an_unclear_table_of_boxes_is_refused(text, message, tmp_path):
    with pytest.raises(DataError, match=message):
        bare(put(tmp_path, {"0.png": None, "boxes.txt": text}))


def task(name, *values):
    sizes = {"original_width": 60, "original_height": 40}
    results = [{"id": str(n), "from_name": "a", "value": x} | sizes for n, x in enumerate(values)]
    annotations = [{"result": results, "was_cancelled": False}]
    return {"data": {"image": f"/data/upload/3/0a1b2c3d-{name}"}, "annotations": annotations}


def test_label_studios_json(tmp_path):
    upright = {"x": 10, "y": 25, "width": 25, "height": 50, "rectanglelabels": ["peg"]}
    turned = upright | {"x": 50, "rotation": 90}
    triangle = {"points": [[50, 0], [100, 0], [100, 50]], "polygonlabels": ["tile"]}
    tasks = [task("my%20photo.png", upright, turned, triangle), task("gone.png", upright)]
    put(tmp_path, {"images/my photo.png": None, "project-3.json": tasks})
    dataset = read("centernet", tmp_path)
    expected = [[6, 10, 21, 30], [10, 10, 30, 25], [30, 0, 60, 20]]
    assert boxes_of(dataset) == (["peg", "peg", "tile"], expected)
    assert "gone" in dataset.problems[0].detail
    assert not dataset.unused
    assert whole_masks(examples(read("fcis", tmp_path))[0]).sum((1, 2)).tolist() == [300] * 3
    minimal = [{"image": "/data/local-files/?d=x/my photo.png", "annotation_id": 1}]
    minimal[0]["label"] = [upright | {"original_width": 60, "original_height": 40}]
    assert boxes_of(bare(put(tmp_path, {"project-3.json": minimal}))[1]) == (["peg"], expected[:1])


def test_label_studios_choices_are_classes(tmp_path):
    tasks = [task(f"{n}.png", {"choices": ["ab"[n % 2]]}) for n in range(4)]
    for result in (x["annotations"][0]["result"][0] for x in tasks):
        del result["original_width"]
    problem, dataset = bare(put(tmp_path, each("{}.png") | {"export.json": tasks}))
    assert (problem, [x.label for x in examples(dataset)]) == ("classification", [0, 1, 0, 1])


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}/images/a{}.png", "{}/masks/{}.png"),
        ("images/{1}.png", "masks/{0}/{1}.png"),
        ("images/{1}.png", "masks/{0}_object{1}.png"),
        ("{1}.jpg", "{0}_mask_{1}.png"),
    ],
)
def test_a_mask_file_per_object(image, mask, tmp_path):
    for name in ("p", "q"):
        put(tmp_path, {image.format(name, name): photo(0)})
        put(tmp_path, {mask.format(name, n): blob(5 * n) for n in (1, 2)})
    problem, dataset = bare(tmp_path)
    assert (problem, sizes(dataset)) == ("instances", {"all": 2})
    np.testing.assert_array_equal(whole_masks(examples(dataset)[1]), [blob(5) > 0, blob(10) > 0])


@pytest.mark.parametrize(
    ("masks", "classes"),
    [
        (["masks/{}_class_peg.png", "masks/{}_class_tile.png"], ["peg", "tile"]),
        (["a/{}_peg.png", "a/{}_tile.png"], ["peg", "tile"]),
        (["a/{}_mask.png", "a/{}_mask_1.png"], ["foreground"]),
    ],
)
def test_a_mask_file_per_class_or_part(masks, classes, tmp_path):
    put(tmp_path, each("a/{}.png") | each(masks[0], blob(0)) | each(masks[1], blob(30)))
    problem, dataset = bare(tmp_path)
    assert (problem, names(dataset)[1:], sizes(dataset)) == ("segmentation", classes, {"all": 4})
    assert examples(dataset)[0].mask[20, [5, 25, 35]].tolist() == [1, 0, len(classes)]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("chip/Imgs/{}.jpg", "chip/Imgs/{}.png"),
        ("Part_Images/{}.png", "Part_Segmented_Masks/{}_seg_mask.png"),
        ("eyes/{}_training.png", "eyes/{}_mask.png"),
        ("eyes/{}.jpg", "eyes/{}_1stHO.png"),
        ("input/{}.png", "output/{}.png"),
        ("images/{}.png", "masks/mask_{}.png"),
    ],
)
def test_masks_beside_their_photos_or_with_any_ending(image, mask, tmp_path):
    problem, dataset = bare(put(tmp_path, each(image) | each(mask, blob())))
    assert (problem, sizes(dataset), dataset.unused) == ("segmentation", {"all": 4}, ())
    np.testing.assert_array_equal(examples(dataset)[0].mask, blob() > 0)


def test_a_text_file_beside_each_line(tmp_path):
    problem, dataset = bare(put(tmp_path, each("{}.png") | each("{}.gt.txt", "fog  horn\n")))
    assert (problem, [x.text for x in examples(dataset)]) == ("text", ["fog horn"] * 4)


@pytest.mark.parametrize("named", [True, False])
def test_lists_of_paths_and_indices_are_classes(named, tmp_path):
    lines = [f"{('peg', 'tile')[n % 2]}/{n}.png {n % 2}" for n in range(4)]
    put(tmp_path, {line.split()[0]: None for line in lines})
    put(tmp_path, {"train_list.txt": "\n".join(lines[:3]), "val_list.txt": lines[3]})
    problem, dataset = bare(put(tmp_path, {"labels.txt": "peg\ntile"} if named else {}))
    assert (problem, names(dataset)) == ("classification", ["peg", "tile"])
    assert sizes(dataset) == {"train": 3, "val": 1}


def test_a_list_gives_classes_to_the_images_outside_class_folders(tmp_path):
    put(tmp_path, each("train/n1/images/a{}.png") | each("train/n2/images/b{}.png"))
    put(tmp_path, {"val/images/v.png": None, "val/val_annotations.txt": "v.png\tn2\t0\t0\t9\t9"})
    dataset = read("classification", tmp_path)
    assert (names(dataset), sizes(dataset)) == (["n1", "n2"], {"train": 8, "val": 1})
    assert dataset.splits["val"][0].label == 1


def test_lists_of_images_and_their_xml_files_are_splits(tmp_path):
    lines = [f"./images/{n}.png ./annotations/{n}.xml" for n in range(4)]
    put(tmp_path, each("images/{}.png") | each("annotations/{}.xml", voc()))
    put(tmp_path, {"train.txt": "\n".join(lines[:3]), "valid.txt": lines[3]})
    problem, dataset = bare(tmp_path)
    assert (problem, sizes(dataset), dataset.unused) == ("detection", {"train": 3, "val": 1}, ())


def test_via_with_an_attribute_per_class(tmp_path):
    shape = {"name": "rect", "x": 1, "y": 1, "width": 9, "height": 9}
    regions = [{"shape_attributes": shape, "region_attributes": {x: "1"}} for x in ("peg", "tile")]
    put(tmp_path, {"a.png": None, "via.json": {"a": {"filename": "a.png", "regions": regions}}})
    assert boxes_of(read("centernet", tmp_path))[0] == ["peg", "tile"]


def test_yolo_keypoints_without_their_shape_are_no_polygons(tmp_path):
    put(tmp_path, {"a.png": None, "a.txt": "0 .7 .7 .3 .2 .55 .6 .85 .6 .85 .8 .55 .8"})
    with pytest.raises(DataError, match=r"kpt_shape: \[4, 2\]"):
        bare(tmp_path)
    put(tmp_path, {"data.yaml": "names: [plate]\nkpt_shape: [4, 2]"})
    assert boxes_of(bare(tmp_path)[1]) == (["plate"], [[33, 24, 51, 32]])


def test_a_blank_line_among_yolos_names_shifts_none(tmp_path):
    put(tmp_path, {"a.png": None, "a.txt": "2 .5 .5 .5 .5", "classes.txt": "a\n\nc\nd\n"})
    assert boxes_of(read("centernet", tmp_path))[0] == ["c"]
    with pytest.raises(DataError, match="class 1 has no name"):
        read("centernet", put(tmp_path, {"a.txt": "1 .5 .5 .5 .5"}))
