"""`train DIR` and `check DIR`."""

import json
import types

import numpy as np
import pytest

import foveal
from evaluators.detection import DetectionEvaluator
from input_pipelines.synthetic import grasp_scenes
from tests.support import exports, folders, jobs
from trainers.methods import selection
from trainers.problems import recognition


def class_masks(root):
    for example in folders.some_scenes(4, with_background=True):
        folders.save_image(root / f"images/{example.name}.jpg", example.image)
        folders.save_image(root / f"masks/{example.name}.png", example.mask[..., None])


def class_folders(root):
    for number, example in enumerate(folders.some_scenes(8)):
        folders.save_image(root / "ab"[number % 2] / f"{number}.png", example.image)


def table(root, labels):
    folders.write_lines(root, list("abcdef"))
    rows = zip("abcdef", labels, strict=True)
    (root / "labels.csv").write_text("".join(f"{name}.png,{label}\n" for name, label in rows))


def rectangles(root):
    names, images = exports.random_set(0)
    corners = np.array([[2, 2], [20, 2], [20, 20], [2, 20]], float)
    exports.coco(root, names, [(name, size, [(0, corners)]) for name, size, _ in images])


WRITERS = {
    "boxes": ("detection", lambda root: folders.write_voc(root, folders.some_scenes(4))),
    "rectangles as polygons": ("detection", rectangles),
    "polygons": ("instances", lambda root: exports.labelme(root, *exports.random_set(0))),
    "class masks": ("segmentation", class_masks),
    "class folders": ("classification", class_folders),
    "repeated labels": ("classification", lambda root: table(root, "xyxyxy")),
    "words": ("text", lambda root: table(root, "uvwxyz")),
    "grasps": (
        "grasping",
        lambda root: folders.write_cornell(root, [grasp_scenes.GraspScene(2, 0, 32).load()]),
    ),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_the_labels_tell_the_problem(kind, tmp_path):
    problem, write = WRITERS[kind]
    write(tmp_path)
    assert recognition.recognise(str(tmp_path))[0] == problem


def test_broken_boxes_are_not_taken_for_class_folders(tmp_path, capsys):
    class_folders(tmp_path)
    (tmp_path / "a/0.xml").write_text("<annotation><object>")
    assert jobs.run("check", tmp_path, "--json") == 2
    result = json.loads(capsys.readouterr().out)
    assert (result["method"], result["problems"][0]["file"]) == (None, str(tmp_path / "a/0.xml"))


@pytest.mark.parametrize(
    ("ap", "recall", "familiar", "method"),
    [
        (0.2, 0.6, 0.0, "detr"),
        (0.03, 0.35, 0.99, "detr"),
        (0.03, 0.35, 0.3, "centernet"),
        (0.0, 0.05, 0.99, "centernet"),
    ],
)
def test_the_published_detectors_scores_on_training_images_pick_the_method(
    ap, recall, familiar, method, tmp_path, monkeypatch
):
    for split, count in (("train", 3), ("val", 5)):
        folders.write_voc(tmp_path / split, folders.some_scenes(count))
    seen, scores = [], {"ap": ap, "ar": recall, "familiar": familiar, "images": 3}
    monkeypatch.setattr(selection, "_published_scores", lambda x, _: seen.extend(x) or scores)
    choice = selection.choose(None, {"data.path": str(tmp_path)})
    assert choice.file.assigned["task"] == method
    assert f"AP {ap:.2f} and recall {recall:.2f} on 3" in choice.reason
    assert all(example.name.startswith("train/") for example in seen)


@pytest.mark.parametrize(
    ("objects", "finds", "seen"), [(8, False, 4), (8, True, 16), (2, False, 16)]
)
def test_the_trial_ends_early_only_if_many_objects_are_all_missed(
    objects, finds, seen, monkeypatch
):
    def infer(examples):
        for example in examples:
            boxes = example.objects.boxes if finds else example.objects.boxes + 500
            yield example, foveal.Detections(boxes, np.ones(objects), np.zeros(objects, int))

    task = types.SimpleNamespace(evaluator=lambda: DetectionEvaluator(["a"]))
    run = types.SimpleNamespace(task=task, inference=lambda _: infer)
    monkeypatch.setattr(selection.SavedRun, "published", lambda *_: run)
    scores = selection._published_scores([folders.crowded(objects)] * 16, False)
    assert (scores["images"], scores["ar"]) == (seen, float(finds))


def test_a_folder_alone_trains_and_resumes_without_choosing_again(tmp_path, monkeypatch, capsys):
    class_folders(tmp_path / "pets")
    monkeypatch.chdir(tmp_path)
    small = jobs.tiny_overrides("classification")
    assert jobs.run("train", "pets", *jobs.flags(small | {"train.max_minutes": 1e-6})) == 75
    assert "Problem:  classification" in capsys.readouterr().out
    monkeypatch.delattr(selection, "choose")
    assert foveal.train(tmp_path / "pets", overrides=small)["workdir"] == "runs/pets"
    assert "from step 1" in capsys.readouterr().out


def test_a_folder_and_a_config_go_together(tmp_path, monkeypatch):
    class_folders(tmp_path / "pets")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(selection, "choose")
    assert jobs.run("train", "pets", *jobs.tiny_flags("classification")) == 0
    assert jobs.config(tmp_path / "runs/classification-pets")["data"]["path"] == str(
        tmp_path / "pets"
    )
    small = jobs.tiny_overrides("classification")
    assert foveal.check("classification", data="pets", overrides=small)["trainable"]


def test_check_shows_the_choice_and_problem_overrides_it(tmp_path):
    exports.labelme(tmp_path / "set", *exports.random_set(0))
    result = foveal.check(tmp_path / "set", problem="segmentation", output=tmp_path / "sheet.png")
    assert (result["problem"], result["method"], result["trainable"]) == (
        "segmentation",
        "segmentation",
        True,
    )


def test_a_method_without_published_weights_needs_a_run(tmp_path, capsys):
    assert (
        jobs.run("predict", "--config=ggcnn", f"--input={jobs.ROOT}/docs", f"--output={tmp_path}")
        == 2
    )
    assert "must be trained first" in capsys.readouterr().err
