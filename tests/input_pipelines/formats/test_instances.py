"""Reading instance masks, and scoring them."""

import contextlib
import io
import json
import pickle

import cv2
import numpy as np
import pytest
import scipy.io
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from evaluators.instances import InstanceEvaluator
from input_pipelines import instance_masks
from input_pipelines.errors import DataError
from input_pipelines.formats.objects import coco, instance_maps
from input_pipelines.predictions import Instances
from tests.support import folders, jobs


def test_sbd_and_voc(real_data):
    sbd = instance_maps.read_sbd(real_data / "formats/sbd")
    assert "not the benchmark's split" in sbd.notes[0]
    voc = instance_maps.read_voc(real_data / "formats/voc2012")
    assert [c.name for c in sbd.classes] == [c.name for c in voc.classes]
    names = lambda record: [voc.classes[n].name for n in record.load().objects.labels]  # noqa: E731
    assert sorted(names(voc.splits["val"][0])) == ["chair", "dog"]

    for record in sbd.splits["val"]:
        listed = scipy.io.loadmat(record.ids_path)["GTinst"]["Categories"][0, 0]
        np.testing.assert_array_equal(record.load().objects.labels, listed.ravel() - 1)


def test_the_benchmark_split_of_sbd(tmp_path):
    (tmp_path / "inst").mkdir()
    for stem in "abc":
        (tmp_path / f"inst/{stem}.mat").touch()
    for name, text in {"train": "a\n", "val": "b\nc\n", "train_noval": "b\n"}.items():
        (tmp_path / f"{name}.txt").write_text(text)
    splits = instance_maps.read_sbd(tmp_path).splits
    assert {name: [r.path.stem for r in x] for name, x in splits.items()} == {
        "train": ["b"],
        "val": ["a", "c"],
    }


def test_pennfudan(real_data):
    splits = jobs.data("fcis", {"data.path": str(real_data / "pennfudan")}).splits
    assert [len(records) for records in splits.values()] == [136, 34]
    assert sum(len(record.load().objects) for record in splits["val"]) == 86


@pytest.mark.parametrize(
    ("values", "count"),
    [
        (np.uint8([1, 2, 255]), 2),
        (np.uint8([255, 255, 0]), 2),
        (np.uint8([1, 1, 1]), 3),
        (np.uint8([[255] * 3] * 3), 3),
        (np.uint16([254, 255, 900]), 3),
        (np.uint8([[9, 0, 0], [0, 9, 0], [9, 0, 0]]), 2),
    ],
    ids=["void", "binary", "0 and 1", "white on black", "16 bits", "colours"],
)
def test_what_the_values_of_a_map_mean(values, count, tmp_path):
    ids = np.zeros((4, 6, *values.shape[1:]), values.dtype)
    ids[1, ::2] = values
    folders.save_image(tmp_path / "a.jpg", np.zeros((4, 6, 3), np.uint8))
    cv2.imwrite(tmp_path / "a_mask.png", ids)
    [record] = instance_maps.read_folders(tmp_path, "cell").splits["all"]
    assert len(record.load().instances) == count


def write_annotations(root, segmentations):
    folders.save_image(root / "a.png", np.zeros((6, 8, 3), np.uint8))
    common = {"image_id": 1, "category_id": 4, "bbox": [1, 1, 3, 3]}
    document = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 4, "name": "thing"}],
        "annotations": [common | {"segmentation": x} for x in segmentations],
    }
    (root / "labels.json").write_text(json.dumps(document))
    return root


def test_every_form_of_coco_mask(tmp_path):
    square, text = (
        [1, 1, 5, 1, 5, 5, 1, 5],
        instance_masks.to_rle((2, 2, 4, 3), np.ones((1, 2)), (6, 8)),
    )
    forms = [[square, [0, 0, 1, 1]], square, text, {"size": [6, 8], "counts": [6, 3, 39]}, []]
    dataset = coco.read(write_annotations(tmp_path, forms), masks=True)
    example = dataset.splits["all"][0].load()
    assert [int(mask.sum()) for mask in example.instances] == [16, 16, 2, 3, 9]
    assert example.objects.boxes[2:4].tolist() == [[2, 2, 4, 3], [1, 0, 2, 3]]
    assert example.objects.crowd.tolist() == [False] * 4 + [True]
    assert "no outline, and are neither trained on nor scored: 1" in dataset.notes[0]


@pytest.mark.parametrize(
    ("segmentation", "message"),
    [
        ([], "boxes but no outlines"),
        ([[1, 2, 3]], "polygons or RLE"),
        ({"size": [6, 8], "counts": [6, 300]}, "do not add up"),
        ({"size": [8, 6], "counts": [48]}, "one of its masks"),
    ],
)
def test_bad_coco_masks_are_refused_before_training(segmentation, message, tmp_path):
    with pytest.raises(DataError, match=message):
        coco.read(write_annotations(tmp_path, [segmentation]), masks=True).splits["all"][0].load()


def test_a_packed_set_gives_the_very_same_batches(tmp_path):
    folders.write_instance_maps(tmp_path / "set", folders.some_scenes(5))
    source = f"--config.data.path={tmp_path}/set"
    assert jobs.run("pack", "--config=fcis", source, f"--output={tmp_path}/pack") == 0
    experiments = (
        jobs.experiment("fcis", {"data.path": str(tmp_path / name)}) for name in ("set", "pack")
    )
    np.testing.assert_equal(*(experiment.stream.batch(3) for experiment in experiments))


def test_coco_mask_scores_equal_pycocotools_and_keep_no_masks(real_data):
    file = next((real_data / "coco_mini").rglob("instances_val*.json"))
    dataset, task, rng = (
        coco.read(file, masks=True),
        jobs.experiment("fcis").task,
        np.random.default_rng(0),
    )
    evaluator, rows, pixels = InstanceEvaluator([c.name for c in dataset.classes]), [], 0
    ids = dict(enumerate(category.id for category in dataset.classes))
    for index, record in enumerate(dataset.splits["all"]):
        example = record.load()
        objects = example.objects
        masks = [np.roll(mask, rng.integers(8), 1) for mask in example.instances]
        found = Instances(
            objects.boxes.astype(int),
            rng.random(len(masks)),
            objects.labels,
            masks=instance_masks.ROIMasks(
                objects.boxes.astype(int), masks, example.image.shape[:2]
            ),
        )
        evaluator.add(index, example, found)
        rows += task.results(example, found, ids)
        pixels += sum(mask.size for mask in masks)
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(file)
        scorer = COCOeval(truth, truth.loadRes(rows), "segm")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    scores = evaluator.compute()
    keys = ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large")
    assert 0.2 < scorer.stats[0] < 0.95
    np.testing.assert_allclose([scores[f"coco_{key}"] for key in keys], scorer.stats[:6], 1e-12)
    assert len(pickle.dumps(evaluator)) < pixels / 20
