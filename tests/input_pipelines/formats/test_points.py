"""Keypoints and rotated boxes in each format."""

import numpy as np
import pytest

import foveal
from input_pipelines import rotated_boxes
from input_pipelines.errors import DataError
from input_pipelines.skeleton import Skeleton
from input_pipelines.synthetic.aircraft import SKELETON
from tests.support import folders
from tests.support.cases import examples, names, put, read, whole_masks
from trainers.problems import recognition

CVAT = '<annotations><image name="a.png" width="60" height="40">{}</image></annotations>'
VOC = (
    "<annotation><object><name>a</name><robndbox><cx>30</cx><cy>20</cy><w>20</w><h>10</h>"
    "<angle>{}</angle></robndbox></object></annotation>"
)
TURN = np.arctan2(3, 4)
CORNERS = np.array([[25, 10], [41, 22], [35, 30], [19, 18]])  # 20 by 10, turned by `TURN`.
POSE_YAML = "names: [a]\nkpt_shape: [2, 3]\n"


def only(task, root, overrides=None):
    [example] = examples(read(task, root, overrides))
    return example.objects


def coco(keypoints, names=("head", "tail"), **more):
    item = {
        "id": 7,
        "image_id": 1,
        "category_id": 1,
        "bbox": [5, 5, 30, 20],
        "keypoints": keypoints,
    }
    return {
        "images": [{"id": 1, "file_name": "a.png", "width": 60, "height": 40}],
        "categories": [{"id": 1, "name": "a", "keypoints": names}],
        "annotations": [item | more],
    }


def labelme(*shapes):
    keys = ("label", "shape_type", "points", "group_id")
    return {"imagePath": "a.png", "shapes": [dict(zip(keys, x, strict=False)) for x in shapes]}


BOX = ("a", "rectangle", [[5, 5], [35, 25]])
HEAD, TAIL = ("head", "point", [[6, 8]]), ("tail", "point", [[30, 20]])
SKELETON_XML = (
    '<skeleton label="a"><points label="head" points="6,8"/>'
    '<points label="tail" points="30,20" outside="0"/></skeleton>'
)
KEYPOINTS = {
    "coco": {"x.json": coco([6, 8, 2, 30, 20, 2])},
    "coco with a flat box": {"x.json": coco([6, 8, 2, 30, 20, 2], bbox=[6, 8, 24, 0])},
    "cvat box of another name": {
        "x.xml": CVAT.format(f'{SKELETON_XML}<box label="b" xtl="5" ytl="5" xbr="35" ybr="25"/>')
    },
    "coco without a box": {"x.json": coco([6, 8, 2, 30, 20, 2], bbox=None)},
    "yolo": {"a.txt": "0 .3 .4 .5 .5 .1 .2 2 .5 .5 2", "data.yaml": POSE_YAML},
    "yolo pairs": {"a.txt": "0 .3 .4 .5 .5 .1 .2 .5 .5", "data.yaml": POSE_YAML.replace("3", "2")},
    "labelme": {"a.json": labelme(BOX, HEAD, TAIL)},
    "labelme groups": {"a.json": labelme((*HEAD, 3), (*BOX, 3), (*TAIL, 3))},
    "labelme without a box": {"a.json": labelme(HEAD, TAIL)},
    "cvat skeleton": {"x.xml": CVAT.format(SKELETON_XML)},
    "cvat points": {"x.xml": CVAT.format('<points label="a" points="6,8;30,20"/>')},
    "cvat box": {
        "x.xml": CVAT.format(f'{SKELETON_XML}<box label="a" xtl="5" ytl="5" xbr="35" ybr="25"/>')
    },
}


@pytest.mark.parametrize("kind", KEYPOINTS)
def test_each_tools_keypoints_are_recognised_read_and_boxed(kind, tmp_path):
    put(tmp_path, {"a.png": None} | KEYPOINTS[kind])
    assert recognition.recognise(str(tmp_path))[0] == "keypoints"
    objects = only("keypoints", tmp_path)
    np.testing.assert_allclose(objects.keypoints, [[[6, 8, 2], [30, 20, 2]]])
    np.testing.assert_allclose(only("centernet", tmp_path).boxes, objects.boxes)


def label_studio(**value):
    region = {"original_width": 60, "original_height": 40, "from_name": "x", "value": value}
    return [{"data": {"image": "a.png"}, "annotations": [{"result": [region]}]}]


DEGREES = np.degrees(TURN)
ROTATED = {
    "dota": {"labelTxt/a.txt": "gsd:0.1\n25 10 41 22 35 30 19 18 small car 0\n"},
    "dota's numbered class": {"labelTxt/a.txt": "25 10 41 22 35 30 19 18 747 0"},
    "crossed dota": {"labelTxt/a.txt": "25 10 35 30 41 22 19 18 a"},
    "yolo": {"a.txt": " ".join(map(str, [0, *(CORNERS / (60, 40)).ravel()]))},
    "voc": {"a.xml": VOC.format(TURN)},
    "voc past a half turn": {"a.xml": VOC.format(TURN + np.pi)},
    "cvat": {
        "x.xml": CVAT.format(
            f'<box label="a" xtl="20" ytl="15" xbr="40" ybr="25" rotation="{DEGREES}"/>'
        )
    },
    "cvat's coco": {"x.json": coco([], bbox=[20, 15, 20, 10], attributes={"rotation": DEGREES})},
    "labelme": {"a.json": labelme(("a", "rotation", CORNERS.tolist()))},
    "label studio": {
        "x.json": label_studio(x=2500 / 60, y=25, width=100 / 3, height=25, rotation=DEGREES)
    },
}


@pytest.mark.parametrize("kind", ROTATED)
def test_each_tools_rotated_boxes_are_recognised_and_serve_boxes_and_masks(kind, tmp_path):
    put(tmp_path, {"a.png": None} | ROTATED[kind])
    assert recognition.recognise(str(tmp_path))[0] == "rotated"
    assert rotated_boxes.iou(only("rotated", tmp_path).corners, CORNERS[None]) > 0.9999
    np.testing.assert_allclose(only("centernet", tmp_path).boxes, [[19, 10, 41, 30]], atol=1e-4)
    if "crossed" not in kind:
        assert whole_masks(examples(read("fcis", tmp_path))[0]).sum() == pytest.approx(200, abs=6)


def test_any_outline_can_be_read_as_the_rotated_box_around_it(tmp_path):
    pentagon = [*CORNERS.tolist(), [24, 16]]
    put(tmp_path, {"a.png": None, "a.json": labelme(("a", "polygon", pentagon), BOX)})
    assert recognition.recognise(str(tmp_path))[0] != "rotated"
    expected = np.array([CORNERS, [[5, 5], [35, 5], [35, 25], [5, 25]]])
    ious = rotated_boxes.iou(only("rotated", tmp_path).corners, expected)
    np.testing.assert_allclose(ious.diagonal(), 1, atol=1e-4)


@pytest.mark.parametrize(
    ("task", "format"),
    [("keypoints", x) for x in ("coco", "yolo", "labelme")]
    + [("rotated", x) for x in ("dota", "yolo", "coco", "labelme")],
)
def test_a_round_trip_keeps_every_point(task, format, tmp_path):
    source = folders.write_aircraft(tmp_path / "a", "labelme", task == "keypoints")
    foveal.convert(source, tmp_path / "b", format=format)
    foveal.pack(task, tmp_path / "c", overrides={"data.path": str(tmp_path / "b")})
    for folder in "bc":
        assert recognition.recognise(str(tmp_path / folder))[0] == task
        dataset = read(task, tmp_path / folder)
        found = sorted(examples(dataset), key=lambda x: x.name)
        for ours, theirs in zip(found, folders.some_aircraft(8), strict=True):
            labels = [names(dataset)[x] for x in ours.objects.labels]
            assert labels == [("jet", "glider")[x] for x in theirs.objects.labels]
            if task == "keypoints":
                assert dataset.skeleton[:2] == SKELETON[:2]
                np.testing.assert_allclose(
                    ours.objects.keypoints, theirs.objects.keypoints, atol=1e-6
                )
            else:  # YOLO holds no corner outside the image.
                inside = theirs.objects.corners.clip(0, (64, 48) if format == "yolo" else None)
                np.testing.assert_allclose(ours.objects.corners.clip(0), inside, atol=1e-6)


@pytest.mark.parametrize("format", ["coco", "yolo", "labelme"])
def test_visibility_survives_a_round_trip(format, tmp_path):
    points = [6, 8, 1, 0, 0, 0, 30, 20, 2]
    put(tmp_path / "a", {"a.png": None, "x.json": coco(points, ("p", "q", "r"))})
    foveal.convert(tmp_path / "a", tmp_path / "b", format=format)
    found = only("keypoints", tmp_path / "b", {"data.keypoints": ("p", "q", "r")})
    np.testing.assert_allclose(found.keypoints.ravel(), points)


@pytest.mark.parametrize(
    ("task", "files", "message"),
    [
        ("keypoints", {"x.json": coco([6, 8, 2])}, r"x.json, annotation 7.* 3 numbers"),
        (
            "keypoints",
            {"a.txt": "0 .3 .4 .5 .5 .1 .2 2", "data.yaml": POSE_YAML},
            r"a.txt, line 1.* 2 keypoints",
        ),
        (
            "keypoints",
            {"a.txt": "0 .3 .4 .5 .5 6 8 2 30 20 2", "data.yaml": POSE_YAML},
            "a.txt.*pixels",
        ),
        (
            "keypoints",
            KEYPOINTS["yolo"] | {"data.yaml": POSE_YAML + "flip_idx: [0, 0]"},
            "data.yaml.*flip_idx",
        ),
        ("keypoints", {"a.json": labelme(HEAD, HEAD)}, "a.json.*group its points"),
        ("keypoints", {"a.json": labelme(BOX)}, "no keypoints"),
        (
            "keypoints",
            {
                "x.xml": CVAT.format(
                    '<points label="a" points="1,1;2,2"/><points label="a" points="1,1;2,2;3,3"/>'
                )
            },
            "x.xml.* 3 keypoints",
        ),
        ("rotated", {"a.xml": VOC.format(37)}, "a.xml.*degrees"),
        ("rotated", {"a.txt": "1 1 9 1 9 9 1 9 a 0\n1 2 3 a"}, "a.txt, line 2"),
    ],
)
def test_bad_labels_are_refused_by_file(task, files, message, tmp_path):
    with pytest.raises(DataError, match=message):
        read(task, put(tmp_path, {"a.png": None} | files))


def test_a_point_outside_its_image_is_unlabelled_and_named(tmp_path):
    dataset = read(
        "keypoints", put(tmp_path, {"a.png": None, "x.json": coco([6, 8, 2, 70, 20, 2])})
    )
    assert examples(dataset)[0].objects.keypoints.tolist() == [[[6, 8, 2], [0, 0, 0]]]
    [issue] = dataset.problems
    assert (issue.file, "tail" in issue.detail) == (str(tmp_path / "x.json"), True)


def test_a_point_in_two_boxes_goes_to_the_one_that_lacks_it_or_to_none(tmp_path):
    other, shared = ("a", "rectangle", [[25, 5], [55, 25]]), [[30, 20]]
    drawn = labelme(BOX, other, ("head", "point", shared), HEAD, TAIL)
    dataset = read("keypoints", put(tmp_path, {"a.png": None, "a.json": drawn}))
    assert examples(dataset)[0].objects.keypoints.tolist() == [[[6, 8, 2]], [[30, 20, 2]]]
    assert "no single object" in dataset.problems[0].kind


def test_folders_match_their_points_by_name(tmp_path):
    put(tmp_path / "a", {"a.png": None} | KEYPOINTS["coco"])
    put(tmp_path / "b", {"a.png": None, "x.json": coco([30, 20, 2, 6, 8, 2], ("tail", "head"))})
    first, second = examples(read("keypoints", [tmp_path / "a", tmp_path / "b"]))
    assert first.objects.keypoints.tolist() == second.objects.keypoints.tolist()
    with pytest.raises(DataError, match="not the run's"):
        read("keypoints", tmp_path / "a", {"data.keypoints": ("nose",)})


def test_cocos_people_are_read_from_beside_its_instances(tmp_path):
    files = {"annotations/instances_val2017.json": coco([]), "val2017/a.png": None}
    put(tmp_path, files | {"annotations/person_keypoints_val2017.json": coco([6, 8, 2, 0, 0, 0])})
    assert only("keypoints", tmp_path).keypoints.tolist() == [[[6, 8, 2], [0, 0, 0]]]


@pytest.mark.parametrize(
    ("points", "flip_idx"),
    [
        ("nose left_eye right_eye", (0, 2, 1)),
        ("forelegR1 forelegL1 head wingL wingR", (1, 0, 2, 4, 3)),
        ("LShoulder RShoulder", (1, 0)),
        ("TOP_LEFT TOP_RIGHT", (1, 0)),
        ("head tail", None),
        ("L_eye R_eye LF_paw RF_paw", None),
        ("point_0 point_1", None),
        ("left_eye right_eye left_ear", None),
    ],
)
def test_names_settle_the_flip_only_if_every_side_has_its_other(points, flip_idx):
    assert Skeleton.of(points.split()).flip_idx == flip_idx


def test_yolos_flip_idx_is_read(tmp_path):
    put(
        tmp_path,
        {"a.png": None} | KEYPOINTS["yolo"] | {"data.yaml": POSE_YAML + "flip_idx: [1, 0]"},
    )
    assert read("keypoints", tmp_path).skeleton.flip_idx == (1, 0)


def test_numbered_points_keep_their_numbers_through_labelme(tmp_path):
    lines = "0 .3 .4 .5 .5 0 0 0 .5 .5 2\n0 .3 .4 .5 .5 .1 .2 2 0 0 0"
    put(tmp_path / "a", {"a.png": None, "a.txt": lines, "data.yaml": POSE_YAML})
    foveal.convert(tmp_path / "a", tmp_path / "b", format="labelme")
    first, second = (only("keypoints", tmp_path / x).keypoints for x in "ab")
    np.testing.assert_allclose(first, second)
    turned = only("keypoints", tmp_path / "a", {"data.keypoints": ("point_1", "point_0")})
    np.testing.assert_allclose(turned.keypoints, first[:, ::-1])


def test_a_later_folder_adds_its_points(tmp_path):
    put(tmp_path / "a", {"a.png": None} | KEYPOINTS["coco"])
    put(tmp_path / "b", {"a.png": None, "x.json": coco([9, 9, 2, 6, 8, 2], ("cap", "head"))})
    dataset = read("keypoints", [tmp_path / "a", tmp_path / "b"])
    assert dataset.skeleton.names == ("head", "tail", "cap")
    assert examples(dataset)[1].objects.keypoints.tolist() == [[[6, 8, 2], [0, 0, 0], [9, 9, 2]]]


def test_stray_points_and_text_files_change_no_problem(tmp_path):
    triangle = ("a", "polygon", [[40, 2], [58, 2], [50, 30]])
    colours = "".join(f"class{number}:128,0,0::\r\n" for number in range(60))
    put(tmp_path, {"a.png": None, "a.json": labelme(triangle, HEAD, TAIL), "colours.txt": colours})
    assert recognition.recognise(str(tmp_path))[0] == "instances"


def test_the_group_of_cvats_tracks_joins_a_box_and_its_point(tmp_path):
    box = '<box frame="0" xtl="5" ytl="5" xbr="35" ybr="25"/>'
    tracks = (("a", 1, box), ("a", 2, box), ("head", 2, '<points frame="0" points="6,8"/>'))
    xml = "".join(f'<track label="{x}" group_id="{n}">{shape}</track>' for x, n, shape in tracks)
    put(tmp_path, {"frame_000000.png": None, "x.xml": f"<annotations>{xml}</annotations>"})
    assert only("keypoints", tmp_path).keypoints.tolist() == [[[0, 0, 0]], [[6, 8, 2]]]
