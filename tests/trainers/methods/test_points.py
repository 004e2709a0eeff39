"""Keypoints and rotated boxes, from a run to what users get of it."""

import shutil

import numpy as np
import pytest

import foveal
from input_pipelines import rotated_boxes
from tests.support import cases, folders, jobs

FIELDS = {"keypoints": "keypoints", "rotated": "corners"}


def perfectly_decoded(task, view):
    sample = view.sample
    if task == "keypoints":
        found = {name: sample[name] for name in ("boxes", "keypoints")}
    else:
        corners = rotated_boxes.corners_of(sample["rectangles"])
        found = {"boxes": rotated_boxes.bounds(corners), "corners": corners}
    scores = np.where(sample["crowd"], 0.2, 0.9) * (found["boxes"][:, 2] > found["boxes"][:, 0])
    return found | {"scores": scores, "labels": sample["labels"]}


@pytest.mark.parametrize("task", FIELDS)
@pytest.mark.parametrize(
    "overrides", [{}, {"test.window": 200}, {"test.scales": (1, 2)}, {"data.by_orientation": True}]
)
def test_a_perfect_network_scores_perfectly_through_any_views(task, overrides):
    own = jobs.experiment(
        task, {"data.image_size": (64, 96), "test.max_detections": 20} | overrides
    ).task
    evaluator = own.evaluator()
    for index, example in enumerate(folders.some_aircraft(4, (330, 220))):
        views = own.views(example)
        found = own.merge(example, views, [perfectly_decoded(task, x) for x in views])
        evaluator.add(index, own.truth(example), found)
    assert evaluator.compute()[own.score] > 0.99


@pytest.mark.slow
@pytest.mark.parametrize(("task", "format"), [("keypoints", "labelme"), ("rotated", "dota")])
def test_predictions_become_labels_and_a_review(task, format, tiny_run, tmp_path):
    data = folders.write_aircraft(tmp_path / "data", "coco", task == "keypoints", count=2)
    flags = f"--labels={format}", "--threshold=0"
    entries = jobs.predict(tiny_run(task), data / "images", tmp_path / "out", *flags)
    shape = np.shape(entries[0]["detections"][0][FIELDS[task]])
    assert shape == {"keypoints": (4, 3), "rotated": (4, 2)}[task]
    if task == "rotated":
        [first, _] = cases.examples(cases.read(task, tmp_path / "out"))
        np.testing.assert_allclose(first.objects.corners[0], entries[0]["detections"][0]["corners"])
    run = shutil.copytree(tiny_run(task), tmp_path / "run")
    reviewed = foveal.review(run, overrides={"data.path": str(data)})
    assert list(reviewed["scores"]) == [f"{task.removesuffix('s')}_ap{x}" for x in ("", 50)]
    assert '"outlines"' in (run / "review.html").read_text()


def test_points_without_sides_are_never_mirrored(tmp_path):
    data = str(folders.write_aircraft(tmp_path, "yolo", keypoints=True))
    sided = jobs.resolved("keypoints", {"data.path": data})
    assert (sided.data.flip_idx, sided.augment.flip, sided.test.flip) == ((0, 2, 1, 3), 0.5, True)
    one_sided = {"data.path": data, "data.keypoints": ("nose", "left_wing")}
    config = jobs.resolved("keypoints", one_sided)
    assert (config.data.flip_idx, config.augment.flip, config.test.flip) == ((), 0, False)
    with pytest.raises(foveal.ConfigError, match="flip_idx"):
        jobs.resolved("keypoints", one_sided | {"augment.flip": 0.3})
