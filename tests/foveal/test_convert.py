import base64
import io
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO

import foveal
from input_pipelines import instance_masks
from input_pipelines.formats.registry import WRITERS
from tests.support import cases, jobs
from tests.support.cases import HEIGHT, WIDTH, examples, names, put, read, whole_masks

NAMES = ["cat", "hot dog", "no", "Ünï", "7", "a&b <c>", "#ff0000", "x: y"]


def random_set(root, seed):
    """COCO with polygons, objects in parts, masks with holes, and file names that repeat."""
    rng = np.random.default_rng(seed)
    classes = sorted(rng.choice(NAMES, 3, replace=False).tolist())
    categories = [{"id": 3 * n + 1, "name": name} for n, name in enumerate(classes)]

    def shape(kind):
        if kind == 0:
            return [rng.uniform(0, (WIDTH, HEIGHT), (5, 2)).ravel().tolist()]
        if kind == 1:
            return [(rng.uniform(0, 19, (4, 2)) + x).ravel().tolist() for x in (0, 20)]
        mask = cv2.blur(rng.random((HEIGHT, WIDTH)), (3, 3)) > 0.55
        return instance_masks.to_rle((0, 0, WIDTH, HEIGHT), mask, mask.shape)

    for split in ("train", "val"):
        files = ["cam1/a b.png", "cam2/a b.png", "c.v2.png"]
        items = [(0, n) for n in range(3)] + rng.integers(3, size=(3, 2)).tolist()
        document = {
            "categories": categories,
            "images": [{"id": id, "file_name": name} for id, name in enumerate(files)],
            "annotations": [
                {"image_id": id, "category_id": 3 * n + 1, "segmentation": shape(rng.integers(3))}
                for id, n in items
            ],
        }
        pictures = {x: rng.integers(256, size=(HEIGHT, WIDTH, 3), dtype=np.uint8) for x in files}
        put(root / split, pictures | {"labels.json": document})
    return root


def by_pixels(dataset):
    return {
        (split, example.image.tobytes()): example
        for split, records in dataset.splits.items()
        for example in (record.load() for record in records)
    }


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("format", [x for x in WRITERS if x != "dota"])  # It holds no outlines.
def test_what_is_written_reads_back_the_same(format, seed, tmp_path):
    source = random_set(tmp_path / "source", seed)
    foveal.convert(source, tmp_path / "copy", format=format)
    task = {"masks": "segmentation", "voc": "centernet"}.get(format, "fcis")
    given, found = read(task, source), read(task, tmp_path / "copy")
    assert names(found) == names(given)
    assert not found.problems
    given, found = by_pixels(given), by_pixels(found)
    assert found.keys() == given.keys()
    for key, expected in given.items():
        np.testing.assert_array_equal(found[key].mask, expected.mask)
        np.testing.assert_array_equal(found[key].objects.labels, expected.objects.labels)
        np.testing.assert_allclose(found[key].objects.boxes, expected.objects.boxes, atol=1e-6)
        if task == "fcis":
            np.testing.assert_array_equal(whole_masks(found[key]), whole_masks(expected))


def test_class_masks_become_regions_and_come_back(tmp_path):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    mask[:9, :9], mask[20:, :9], mask[:9, 30:], mask[30:, 30:] = 1, 1, 2, 255
    files = {"images/a.png": None, "masks/a.png": mask, "labels.txt": "background\na\nb"}
    result = foveal.convert(put(tmp_path / "in", files), tmp_path / "out", format="coco")
    assert "connected region" in " ".join(result["notes"])
    np.testing.assert_array_equal(examples(read("segmentation", tmp_path / "out"))[0].mask, mask)


def test_convert_says_what_is_lost_and_writes_over_nothing(tmp_path, capsys):
    source = random_set(tmp_path / "source", 0)
    before = {path: path.read_bytes() for path in source.rglob("*.*")}
    assert jobs.run("convert", str(source), "--format=voc", f"--output={tmp_path}/voc") == 0
    assert "Outlines became boxes: 12." in capsys.readouterr().out
    for output in (source, source / "inside", tmp_path / "voc"):
        with pytest.raises(foveal.ConfigError, match="--output"):
            foveal.convert(source, output, format="coco")
    with pytest.raises(foveal.DataError, match="no outlines"):
        foveal.convert(tmp_path / "voc", tmp_path / "masks", format="masks")
    assert {path: path.read_bytes() for path in source.rglob("*.*")} == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["source", "voc"]


def mixed_set(root):
    """Class 0 as a box, a triangle and a ring that is a bitmap, in folders with one name each."""
    ring = np.ones((20, 20), bool)
    ring[5:15, 5:15] = False
    Image.fromarray(ring).save(png := io.BytesIO(), "PNG")
    mask = {"shape_type": "mask", "mask": base64.b64encode(png.getvalue()).decode()}
    drawn = [
        {"shape_type": "polygon", "points": [[0, 0], [20, 0], [0, 20]]},
        mask | {"points": [[30, 10], [49, 29]]},
        {"shape_type": "rectangle", "points": [[0, 30], [10, 45]]},
    ]
    for number, folder in enumerate(("day/images", "night/images")):
        image = np.full((40, 60, 3), number, np.uint8)
        shapes = [shape | {"label": "peg"} for shape in drawn]
        cases.put(root / folder, {"a.png": image, "a.json": {"shapes": shapes}})
    return root


def test_coco_is_written_as_other_tools_need_it(tmp_path):
    foveal.convert(mixed_set(tmp_path / "in"), out := tmp_path / "out", format="coco")
    truth = COCO(out / "annotations/instances_all.json")
    assert "info" in truth.dataset
    assert list(truth.cats) == [1]
    items = truth.dataset["annotations"][:2]
    assert all(isinstance(item["segmentation"], list) for item in items)
    assert [x["area"] for x in items] == [truth.annToMask(x).sum() for x in items] == [190, 300]


def test_mask_scores_go_by_the_outlines_area(tmp_path):
    example = cases.examples(cases.read("fcis", mixed_set(tmp_path)))[0]
    assert example.objects.areas[:2].tolist() == [190, 300]


@pytest.mark.parametrize("problem", ["instances", "detection"])
def test_yolo_is_written_as_ultralytics_needs_it(problem, tmp_path):
    out = tmp_path / "out"
    foveal.convert(mixed_set(tmp_path / "in"), out, format="yolo", problem=problem)
    config = yaml.safe_load((out / "data.yaml").read_text())
    assert config["train"] == config["val"] == "images/all"
    assert (out / "classes.txt").read_text() == "peg\n"
    files = sorted(out.glob("labels/all/*"))
    assert [file.name for file in files] == ["day_images_a.txt", "night_images_a.txt"]
    rows = [list(map(float, row.split())) for row in files[0].read_text().splitlines()]
    assert all(len(row) > 5 and max(row) <= 1 for row in rows)
    assert list(cases.read("centernet", out).splits) == ["all"]


def test_voc_lists_its_images_and_names_them_within_their_folder(tmp_path):
    foveal.convert(mixed_set(tmp_path / "in"), out := tmp_path / "out", format="voc")
    listed = (out / "ImageSets/Main/all.txt").read_text().split()
    assert len(listed) == 2
    for name in listed:
        xml = ElementTree.parse(out / f"Annotations/{name}.xml")
        assert (out / "JPEGImages" / xml.findtext("filename")).is_file()
    assert (out / "labelmap.txt").read_text() == "peg:::\n"
