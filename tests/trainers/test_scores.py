"""What a score depends on besides the model: limits, the loss chart, NMS and class numbers."""

import json

import numpy as np
import pytest
import yaml

import foveal
from foveal.reporting import page
from input_pipelines.predictions import Detections
from tests.support import cases, folders, jobs
from trainers.inference import nms


def grid(root, counts):
    for number, count in enumerate(counts):
        rows = (f"0 {0.03 + n % 20 / 21} {0.03 + n // 20 / 16} .04 .04" for n in range(count))
        image = np.random.default_rng([number, count]).integers(256, size=(80, 80), dtype=np.uint8)
        cases.put(root, {f"{number}.png": image, f"{number}.txt": "\n".join(rows)})


def test_a_perfect_prediction_of_crowded_validation_images_scores_one(tmp_path):
    grid(tmp_path / "train", [20] * 3)
    grid(tmp_path / "val", [300])
    experiment = jobs.experiment("centernet", {"data.path": str(tmp_path)})
    truth, evaluator = experiment.dataset.splits["val"][0].objects, experiment.task.evaluator()
    evaluator.add(0, truth, Detections(truth.boxes, np.ones(300), truth.labels))
    assert evaluator.compute()["ap"] == pytest.approx(1)
    assert experiment.config.data.max_objects >= 300


def test_eval_makes_room_for_a_more_crowded_folder(tiny_run, tmp_path, capsys):
    grid(cases.put(tmp_path, {"classes.txt": "disc"}), [300])
    foveal.eval(tiny_run("centernet"), overrides={"data.path": tmp_path})
    assert "test.max_detections is raised from 100 to 400" in capsys.readouterr().out


def test_the_loss_chart_compares_the_same_terms():
    train = {"train/loss": 5.0, "train/heatmap": 1.0, "train/giou": 2.0, "train/refined": 2.0}
    val = {"val/loss": 3.2, "val/loss/heatmap": 1.1, "val/loss/giou": 2.1}
    lines = page._losses([{"step": 1, **train, **val}])
    assert "loss" not in lines
    assert lines["loss, of the validated terms"] == ([1], [3.0])
    assert lines["validation loss"] == ([1], [3.2])


def test_plain_nms_keeps_low_scores_that_barely_overlap():
    boxes = np.array([[0, 0, 10, 10], [8, 8, 18, 18], [1, 0, 11, 10]], float)
    found = Detections(boxes, np.array([0.9, 1e-4, 1e-4]), np.zeros(3, int))
    assert nms.nms(found).boxes.tolist() == boxes[:2].tolist()


def test_each_file_says_how_it_numbers_the_classes(tmp_path):
    data = folders.write_coco(tmp_path / "data", folders.some_scenes(6))
    overrides = {"data.path": data, "data.rename": {"disc": None}}
    foveal.train(
        "centernet", run := tmp_path / "run", overrides=jobs.tiny_overrides("centernet") | overrides
    )
    about = foveal.export(run, tmp_path / "model", format="stablehlo")
    assert json.loads((tmp_path / "model.json").read_text())["numbering"] == about["numbering"]
    [entry] = foveal.predict(
        run, data / "images/scene_2_0.png", out := tmp_path / "out", threshold=0, labels="yolo"
    )
    names = yaml.safe_load((out / "data.yaml").read_text())["names"]
    rows = (out / "labels/all/scene_2_0.txt").read_text().splitlines()
    for found, row in zip(entry["detections"], rows, strict=True):
        label = int(row.split()[0])
        assert (found["class"], found["label"]) == (names[label], label)
        assert about["classes"][label] == {
            "name": names[label],
            "id": found["class_id"],
            "label": label,
        }
        assert found["class_id"] != label
