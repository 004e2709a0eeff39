import json

import numpy as np
import pytest

from input_pipelines import formats
from input_pipelines.errors import DataError
from input_pipelines.formats import registry
from tests.support.folders import save_image

SQUARE = {"name": "polygon", "all_points_x": [10, 30, 30, 10], "all_points_y": [5, 5, 25, 25]}
RECT = {"name": "rect", "x": 40, "y": 10, "width": 20, "height": 30}
CIRCLE = {"name": "circle", "cx": 70, "cy": 50, "r": 10}
ELLIPSE = {"name": "ellipse", "cx": 20, "cy": 55, "rx": 20, "ry": 5, "theta": np.pi / 2}


def region(shape, **attributes):
    return {"shape_attributes": shape, "region_attributes": attributes}


def write(folder, images, form="via2", name="via_region_data.json"):
    entries = {}
    for file, regions in images.items():
        save_image(folder / file, np.zeros((80, 100, 3), np.uint8))
        listed = dict(enumerate(regions)) if form == "via1" else regions
        entries[f"{file}99"] = {"filename": file, "file_attributes": {}, "regions": listed}
    project = {"_via_settings": {}, "_via_img_metadata": entries, "_via_attributes": {}}
    (folder / name).write_text(json.dumps(project if form == "project" else entries))


def read(folder, readers=None):
    return formats.recognise(str(folder), readers or registry.for_boxes())


@pytest.mark.parametrize("form", ["via1", "via2", "project"])
def test_every_shape_as_boxes_instances_and_class_masks(form, tmp_path):
    shapes = (SQUARE, "peg"), (RECT, "tile"), (CIRCLE, "tile"), (ELLIPSE, "peg")
    write(tmp_path, {"a.png": [region(x, kind=kind) for x, kind in shapes], "b.png": []}, form)
    dataset = read(tmp_path)
    first, second = (record.load() for record in dataset.splits["all"])
    assert (dataset.format, [x.name for x in dataset.classes]) == ("VIA", ["peg", "tile"])
    expected = [[10, 5, 30, 25], [40, 10, 60, 40], [60, 40, 80, 60], [15, 35, 25, 75]]
    np.testing.assert_allclose(first.objects.boxes, expected, atol=1e-6)
    assert (first.objects.labels.tolist(), len(second.objects)) == ([0, 1, 1, 0], 0)

    example = read(tmp_path, registry.for_instances("object")).splits["all"][0].load()
    assert not example.objects.crowd.any()
    areas = [mask.sum() for mask in example.instances]
    np.testing.assert_allclose(areas, [400, 600, 100 * np.pi, 100 * np.pi], rtol=0.04)
    mask = read(tmp_path, registry.for_class_masks(None)).splits["all"][0].load().mask
    assert [mask[15, 20], mask[50, 70], mask[20, 50], mask[0, 0]] == [1, 2, 2, 0]


@pytest.mark.parametrize(
    ("attributes", "classes"),
    [
        (({}, {}, {}), ["object"]),
        (({"note": "blurred"}, {}, {}), ["object"]),
        (({"fruit": {"fig": True}}, {"fruit": {"pear": True}}, {"fruit": "fig"}), ["fig", "pear"]),
        ([{"quality": "good", "Label": x} for x in "aba"], ["a", "b"]),
        ([{"name": f"bird {i}", "type": x} for i, x in enumerate("aba")], ["a", "b"]),
    ],
)
def test_the_class_attribute_is_found(attributes, classes, tmp_path):
    write(tmp_path, {"a.png": [region(SQUARE, **x) for x in attributes]})
    assert [x.name for x in read(tmp_path).classes] == classes


def test_what_cannot_be_used_is_counted(tmp_path):
    lines = [region({"name": "point", "cx": 1, "cy": 2}), region(SQUARE | {"name": "polyline"})]
    named = [region(SQUARE, kind="peg")] * 3
    write(tmp_path, {"a.png": [*named, *lines, region(CIRCLE)], "lost.png": []})
    (tmp_path / "lost.png").rename(tmp_path / "new.png")
    dataset = read(tmp_path)
    assert dataset.splits["all"][0].objects.crowd.tolist() == [False] * 3 + [True]
    kinds = " ".join(problem.kind for problem in dataset.problems)
    assert [kinds.count(x) for x in ("outline nothing", "a class", "single image")] == [2, 1, 1]
    assert len(dataset.problems) == 5


def test_splits_share_names_and_a_project_beside_its_export_counts_once(tmp_path):
    write(tmp_path / "train", {"a.png": [region(SQUARE)] * 2})
    write(tmp_path / "train", {"a.png": [region(SQUARE)]}, "project", "project.json")
    write(tmp_path / "val", {"a.png": [region(CIRCLE)]})
    splits = read(tmp_path).splits
    found = {name: [(x.name, len(x.objects)) for x in split] for name, split in splits.items()}
    assert found == {"train": [("train/a.png", 2)], "val": [("val/a.png", 1)]}


def test_a_malformed_region_is_named(tmp_path):
    write(tmp_path, {"a.png": [region(SQUARE), region(SQUARE | {"all_points_y": [1]})]})
    with pytest.raises(DataError, match=r"via_region_data\.json, a\.png, region 2"):
        read(tmp_path)


def test_balloon(real_data):
    splits = read(real_data / "balloon").splits
    counts = {name: (len(x), sum(len(y.objects) for y in x)) for name, x in splits.items()}
    assert counts == {"train": (61, 255), "val": (13, 50)}
