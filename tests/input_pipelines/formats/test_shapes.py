"""Every shape that a tool can save is used, or counted and reported."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

from input_pipelines import instance_masks
from input_pipelines.errors import DataError
from input_pipelines.formats.objects import outlines
from tests.support.cases import HEIGHT, WIDTH, examples, names, put, read, square, whole_masks

TRIANGLE = {"label": "t", "points": [[50, 0], [60, 0], [60, 10]]}


def labelme(root, *shapes):
    return put(root, {"a.png": None, "a.json": {"shapes": list(shapes)}})


def coco(root, *annotations, categories=("a",)):
    document = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": id, "name": x} for id, x in enumerate(categories, start=1)],
        "annotations": [{"image_id": 1, "category_id": 1} | x for x in annotations],
    }
    return put(root, {"a.png": None, "a.json": document})


def areas(root):
    return whole_masks(examples(read("fcis", root))[0]).sum((1, 2)).tolist()


def test_labelmes_ai_mask_is_placed_at_its_corner(tmp_path):
    bitmap = np.tri(5, 8, dtype=bool)
    Image.fromarray(bitmap).save(png := io.BytesIO(), "PNG")
    shape = {"label": "a", "shape_type": "mask", "points": [[56, 3], [63, 7]]}
    labelme(tmp_path, shape | {"mask": base64.b64encode(png.getvalue()).decode()})
    [mask] = whole_masks(examples(read("fcis", tmp_path))[0])
    np.testing.assert_array_equal(mask[3:8, 56:], bitmap[:, :4])


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([{}, {"label": "_background_", "inner": True}], [800]),
        ([{"label": "_background_", "inner": True}, {}], [800]),
        ([{"label": "_background_"}, {"inner": True}], [100]),
        ([{"group_id": 1}, {"group_id": 1, "inner": True, "difficult": True}], [800]),
        ([{}, {"inner": True}], [900, 100]),
    ],
)
def test_holes(shapes, expected, tmp_path):
    outer, inner = square(0, 0, 30, 30), square(10, 10, 20, 20)
    drawn = [{"label": "a", "points": inner if x.get("inner") else outer} | x for x in shapes]
    assert areas(labelme(tmp_path, *drawn)) == expected


@pytest.mark.parametrize("kind", ["labelme", "yolo", "coco"])
def test_a_class_of_rectangles_among_polygons_is_painted(kind, tmp_path):
    if kind == "labelme":
        door = {"label": "a", "shape_type": "rectangle", "points": [[0, 0], [30, 20]]}
        labelme(tmp_path, door, TRIANGLE)
    elif kind == "yolo":
        put(tmp_path, {"a.png": None, "a.txt": "0 .25 .25 .5 .5\n1 .8 0 1 0 1 .3"})
    else:
        polygon = {"category_id": 2, "segmentation": [[50, 0, 60, 0, 60, 10]]}
        coco(tmp_path, {"bbox": [0, 0, 30, 20]}, polygon, categories="at")
    assert (examples(read("segmentation", tmp_path))[0].mask == 1).sum() == 600


def test_a_rectangle_around_a_polygon_is_no_second_object(tmp_path):
    box = {"label": "t", "shape_type": "rectangle", "points": [[50, 0], [60, 10]]}
    dataset = read("centernet", labelme(tmp_path, box, TRIANGLE))
    assert len(examples(dataset)[0].objects) == 1
    assert "only box an outlined object" in dataset.notes[0]


VOC = "<annotation><object><name>a</name>{}</object></annotation>"
UPRIGHT = "<bndbox><xmin>11</xmin><ymin>16</ymin><xmax>40</xmax><ymax>25</ymax></bndbox>"
TURNED = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
CVAT = '<annotations><image name="a.png" width="60" height="40">{}</image></annotations>'


@pytest.mark.parametrize(
    "files",
    [
        {"a.json": {"shapes": [{"label": "a", "shape_type": x, "points": square(20, 5, 30, 35)}]}}
        for x in ("rotation", "oriented_rectangle")
    ]
    + [
        {"a.xml": VOC.format(UPRIGHT + TURNED)},
        {"a.xml": VOC.format("<robndbox><cx>25</cx><cy>20</cy><w>30</w><h>10</h>"
            "<angle>1.5707963</angle></robndbox>")},
        {"x.xml": CVAT.format(
            '<box label="a" xtl="10" ytl="15" xbr="40" ybr="25" rotation="90"/>')},
        {"a.json": {"images": [{"id": 1, "file_name": "a.png"}],
            "categories": [{"id": 1, "name": "a"}],
            "annotations": [{"image_id": 1, "category_id": 1, "bbox": [10, 15, 30, 10],
                "attributes": {"rotation": 90}}]}},
    ],
)  # fmt: skip
def test_a_rotated_box_gives_the_box_around_it(files, tmp_path):
    [example] = examples(read("centernet", put(tmp_path, {"a.png": None} | files)))
    np.testing.assert_allclose(example.objects.boxes, [[20, 5, 30, 35]], atol=1e-4)


def test_cvats_shapes_and_tracks(tmp_path):
    drawn = (
        '<polygon label="a" points="0,0;10,0;10,10;0,10" group_id="1"/>'
        '<polygon label="a" points="20,0;30,0;30,10;20,10" group_id="1"/>'
        '<mask label="b" rle="1, 4, 1" left="7" top="20" width="3" height="2"/>'
        '<ellipse label="b" cx="40" cy="25" rx="10" ry="5" rotation="90"/>'
        '<polyline label="c" points="0,0;5,5"/><tag label="d"/>'
    )
    dataset = read("fcis", put(tmp_path / "a", {"images/a.png": None, "x.xml": CVAT.format(drawn)}))
    [example] = examples(dataset)
    np.testing.assert_allclose(example.objects.boxes[2], [35, 15, 45, 35], atol=1)
    assert example.instances[0].sum() == 200
    assert example.instances[1].tolist() == [[False, True, True], [True, True, False]]
    assert [note.split(":")[0].split()[1] for note in dataset.notes] == ["shapes", "tags"]
    box = '<box frame="{}" outside="{}" xtl="1" ytl="2" xbr="8" ybr="9"/>'
    track = (
        f'<annotations><track label="a">{box.format(0, 0)}{box.format(1, 1)}</track></annotations>'
    )
    frames = {f"images/frame_00000{n}.PNG": None for n in (0, 1)}
    video = read("centernet", put(tmp_path / "b", frames | {"annotations.xml": track}))
    assert [len(example.objects) for example in examples(video)] == [1, 0]


def test_cvats_brush_masks_are_objects_and_cocos_crowds_stay(tmp_path):
    runs = instance_masks.to_rle((0, 0, 5, 5), np.ones((5, 5), bool), (HEIGHT, WIDTH))
    crowd, single = {"segmentation": runs, "iscrowd": 1}, {"bbox": [9, 9, 9, 9]}
    for extra, expected in (({}, True), ({"attributes": {"occluded": False}}, False)):
        [example] = examples(read("centernet", coco(tmp_path, crowd | extra, single, single)))
        assert example.objects.crowd.tolist() == [expected, False, False]


@pytest.mark.parametrize("seed", range(5))
def test_compressed_runs_are_checked_against_their_size(seed, tmp_path):
    mask = np.random.default_rng(seed).random((HEIGHT, WIDTH)) < 0.5**seed
    runs = instance_masks.to_rle((0, 0, WIDTH, HEIGHT), mask, mask.shape)
    np.testing.assert_array_equal(outlines.to_mask(outlines.of_coco(runs), mask.shape, ""), mask)
    short = {"segmentation": runs | {"counts": runs["counts"][:-1]}, "bbox": [1, 1, 9, 9]}
    dataset = read("fcis", coco(tmp_path, short, {"segmentation": runs}))
    assert examples(dataset)[0].objects.crowd.tolist() == [True, False]
    assert "damaged run lengths" in dataset.notes[0]


def test_categories_that_share_a_name_stay_apart(tmp_path):
    boxes = ({"bbox": [1, 1, 9, 9], "category_id": id} for id in (1, 2))
    dataset = read("centernet", coco(tmp_path, *boxes, categories=("mouse", "mouse")))
    assert names(dataset) == ["mouse", "mouse_2"]
    assert "mouse" in dataset.problems[0].detail


@pytest.mark.parametrize(
    ("extra", "note"), [("0.87", "confidence"), ("0.1 0.1 2 0.2 0.2 0", "keypoints")]
)
def test_yolos_further_columns_are_skipped_with_a_notice(extra, note, tmp_path):
    dataset = read("centernet", put(tmp_path, {"a.png": None, "a.txt": f"0 .5 .5 .5 .5 {extra}"}))
    np.testing.assert_allclose(examples(dataset)[0].objects.boxes, [[15, 10, 45, 30]])
    assert note in dataset.notes[0]


def test_panoptic_serves_masks_and_objects(tmp_path):
    ids = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    ids[:10], ids[20:, :5], ids[20:, 50:] = (7, 0, 0), (1, 1, 0), (2, 1, 0)
    segments = [{"id": id, "category_id": x} for id, x in ((7, 4), (257, 9), (258, 9))]
    document = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "annotations": [{"image_id": 1, "file_name": "a.png", "segments_info": segments}],
        "categories": [{"id": 4, "name": "sky", "isthing": 0}, {"id": 9, "name": "peg"}],
    }
    files = {"panoptic_val.json": document, "panoptic_val/a.png": ids}
    put(put(tmp_path, {"val/a.jpg": None}) / "annotations", files)
    mask = read("segmentation", tmp_path).split("val")[0].load().mask
    assert np.unique(mask, return_counts=True)[1].tolist() == [600, 300, 1500]
    assert (names(read("fcis", tmp_path)), areas(tmp_path)) == (["peg"], [100, 200])
    put(tmp_path, {"annotations/panoptic_val/a.png": ids + 1})
    with pytest.raises(DataError, match="which its JSON lacks"):
        read("fcis", tmp_path)


def test_a_rotated_coco_box_among_outlines_keeps_its_shape(tmp_path):
    turned = {"category_id": 2, "bbox": [20, 15, 20, 4], "attributes": {"rotation": 30}}
    coco(tmp_path, {"segmentation": [[0, 0, 9, 0, 9, 9]]}, turned, categories="ab")
    assert areas(tmp_path)[1] == pytest.approx(80, abs=8)


def test_cocos_mark_to_ignore_holds(tmp_path):
    coco(tmp_path, *({"bbox": [1, 1, 9, 9], "ignore": flag} for flag in (0, 1)))
    assert examples(read("centernet", tmp_path))[0].objects.crowd.tolist() == [False, True]


def test_x_anylabelings_difficult_holds_and_joined_rectangles_are_counted(tmp_path):
    box = {"label": "a", "shape_type": "rectangle", "group_id": 1}
    parts = [box | {"points": square(x, 0, x + 9, 9)} for x in (0, 20)]
    dataset = read("centernet", labelme(tmp_path, TRIANGLE | {"difficult": True}, *parts))
    assert examples(dataset)[0].objects.difficult.tolist() == [True, False]
    assert "Joined rectangles" in dataset.problems[0].kind


def test_an_accent_typed_in_two_ways_is_one_class(tmp_path):
    labelme(tmp_path, *(TRIANGLE | {"label": x} for x in ("caf\u00e9", "cafe\u0301")))
    assert names(read("centernet", tmp_path)) == ["caf\u00e9"]


def test_labels_of_lines_alone_are_refused_as_such(tmp_path):
    with pytest.raises(DataError, match=r"no outlines in them.*outline nothing"):
        read("fcis", labelme(tmp_path, TRIANGLE | {"shape_type": "linestrip"}))


def test_a_cvat_videos_tags_are_counted(tmp_path):
    track = '<track label="a"><box frame="0" xtl="1" ytl="1" xbr="9" ybr="9"/></track>'
    xml = f'<annotations>{track}<tag label="night" frame="0"/></annotations>'
    dataset = read("centernet", put(tmp_path, {"a.xml": xml, "frame_000000.png": None}))
    assert "tags" in dataset.problems[0].kind


@pytest.mark.parametrize(("key", "other"), [("animal", "quality"), ("type", "name")])
def test_a_via_attribute_that_never_varies_names_no_classes(key, other, tmp_path):
    shape = {"name": "rect", "x": 1, "y": 1, "width": 5, "height": 5}
    regions = [{"shape_attributes": shape, "region_attributes": {other: "-", key: x}} for x in "ab"]
    put(tmp_path, {"a.png": None, "via.json": {"a": {"filename": "a.png", "regions": regions}}})
    assert names(dataset := read("centernet", tmp_path)) == ["a", "b"]
    assert dataset.problems[0].kind.endswith(f"skipped the attributes {other}")


def test_a_polygon_thinner_than_a_pixel_stays(tmp_path):
    assert areas(labelme(tmp_path, {"label": "crack", "points": square(5, 10.1, 24.9, 10.3)})) == [
        20
    ]
