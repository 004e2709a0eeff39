import dataclasses
import shutil
import zipfile

import numpy as np
import pytest
from scipy import ndimage

import foveal
from input_pipelines import model_labelled
from input_pipelines.disk import videos
from input_pipelines.example import Example
from input_pipelines.predictions import Detections
from input_pipelines.splitting import unlabelled
from input_pipelines.splitting.groups import Identities
from input_pipelines.splitting.history import SeenImages
from tests.support import folders, jobs
from trainers import distillation
from trainers.data_validation import scanned
from trainers.saved_run import SavedRun

pytestmark = pytest.mark.slow

SCENES = folders.some_scenes(30, (32, 32))


@pytest.fixture
def data(tmp_path):
    """Twenty labelled scenes, and a folder that holds them and ten more without labels."""
    folders.write_voc(tmp_path / "labelled", SCENES[:20])
    for number, scene in enumerate(SCENES):
        folders.save_image(tmp_path / f"all/{number * 7919 % 31}x.png", scene.image)
    return {"data.path": str(tmp_path / "labelled"), "distill.unlabelled": str(tmp_path / "all")}


def pixels(records):
    return {record.load().image.tobytes() for record in records}


def test_only_new_images_are_added(data, tiny_run):
    config = jobs.settings("centernet", data | {"distill.teacher": str(tiny_run("centernet"))})
    [level], labels = distillation.training_data(config)
    added = [x for x in level.splits["train"] if x.name.startswith("model-labelled/")]
    assert added
    assert pixels(added) <= {scene.image.tobytes() for scene in SCENES[20:]}
    assert len(labels.by_name) == len(added)
    assert not pixels(level.splits["train"]) & pixels(level.splits["val"])


def test_a_student_resumes_exactly_without_its_teacher(data, tiny_run, tmp_path):
    teacher = shutil.copytree(tiny_run("centernet"), tmp_path / "teacher")
    overrides = jobs.tiny_overrides("centernet") | data | {"distill.teacher": teacher}

    class Stop(foveal.Callback):
        def on_log(self, event):
            event.stop()

    whole = foveal.train("centernet", tmp_path / "whole", overrides=overrides)
    first = foveal.train("centernet", tmp_path / "run", overrides=overrides, callbacks=[Stop()])
    assert not first["finished"]
    shutil.rmtree(teacher)
    assert foveal.train(None, tmp_path / "run")["params_sha256"] == whole["params_sha256"]
    assert zipfile.is_zipfile(tmp_path / "run/teacher_labels.zip")
    shutil.rmtree(tmp_path / "all")
    assert foveal.eval(tmp_path / "run")["images"] > 0


def test_what_the_teacher_trained_on_does_not_score_the_student(data, tmp_path):
    quick = jobs.tiny_overrides("centernet") | {"data.path": data["data.path"], "train.steps": 1}
    foveal.train("centernet", tmp_path / "teacher", overrides=quick | {"data.val_share": 0.1})
    own = {"data.path": data["data.path"], "data.val_share": 0.5}
    taught = own | {"distill.teacher": str(tmp_path / "teacher")}
    [level], _ = distillation.training_data(jobs.settings("centernet", taught))
    teachers = jobs.data("centernet", own | {"data.val_share": 0.1})
    assert pixels(level.splits["val"]) == pixels(teachers.splits["val"])
    assert len(level.splits["val"]) < len(jobs.data("centernet", own).splits["val"])


@pytest.mark.parametrize("task", ["classification", "segmentation+dinov2", "mask_detr"])
def test_each_problems_prediction_survives_as_labels(task, tiny_run):
    teacher = distillation.open_model(str(tiny_run(task)), "predict")
    teacher.task.tuned_threshold = 0.01
    [(example, prediction, *_)] = teacher.inference(1)([Example("a", SCENES[0].image)])
    expected = teacher.task.labelled(example, prediction)
    source = dataclasses.make_dataclass("Source", ["name", "load"])("a", lambda: example)
    found = model_labelled.ModelLabelled(source, model_labelled.packed_labels(expected)).load()
    assert found.label is not None or found.mask is not None or len(found.instances)
    np.testing.assert_equal(
        (found.label, found.mask, found.instances, vars(found.objects)),
        (expected.label, expected.mask, expected.instances, vars(expected.objects)),
    )


def test_doubtful_objects_are_neither_object_nor_background():
    task = jobs.experiment("centernet", {"test.shown_score": 0.6}).task
    boxes = np.array([[0, 0, 9, 9], [0, 0, 9, 8], [20, 20, 29, 29], [10, 10, 15, 15]], float)
    found = Detections(boxes, np.array([0.9, 0.5, 0.4, 0.1]), np.zeros(4, int))
    objects = task.labelled(SCENES[0], found).objects
    assert (objects.boxes.tolist(), objects.crowd.tolist()) == (boxes[[0, 2]].tolist(), [0, 1])


def test_a_teachers_duplicates_become_one_label():
    task = jobs.experiment("centernet", {"test.shown_score": 0.6}).task
    boxes = np.array([[0, 0, 9, 9], [0, 0, 9, 8]], float)
    found = Detections(boxes, np.array([0.9, 0.8]), np.zeros(2, int))
    assert task.labelled(SCENES[0], found).objects.boxes.tolist() == [[0, 0, 9, 9]]


def test_a_teacher_that_lacks_a_class_is_refused(data, tiny_run):
    taught = {"distill.teacher": str(tiny_run("centernet")), "data.rename": {"disc": "dog"}}
    with pytest.raises(foveal.ConfigError, match="does not know the class 'dog'"):
        distillation.training_data(jobs.settings("centernet", data | taught))


def test_a_teacher_does_not_clear_what_the_starting_model_saw(data, tiny_run, monkeypatch):
    config = jobs.settings("centernet", data | {"distill.teacher": str(tiny_run("centernet"))})
    val = jobs.data("centernet", {"data.path": data["data.path"]}).splits["val"]
    validated_the_teacher = SeenImages(held_out=Identities.of(val).exact)
    monkeypatch.setattr(SavedRun, "seen_images", lambda _: validated_the_teacher)
    history = distillation.History(seen=SeenImages(Identities.of(val[:1])))
    [level], _ = distillation.training_data(config, history)
    assert pixels(level.splits["val"]) == pixels(val[1:])


def test_a_teacher_of_another_problem_is_refused(data, tiny_run):
    config = jobs.settings("centernet", data | {"distill.teacher": str(tiny_run("classification"))})
    with pytest.raises(foveal.ConfigError, match="is for classification, not detection"):
        distillation.training_data(config)


def test_a_clips_frames_beside_validation_frames_are_kept_out(tmp_path):
    noise = np.random.default_rng(0).random((64, 64 + 4 * 60, 3))
    strip = ndimage.gaussian_filter(noise, (4, 4, 0))
    strip = (255 * (strip - strip.min()) / np.ptp(strip)).astype(np.uint8)
    frames = [strip[:, 4 * number : 4 * number + 64] for number in range(60)]
    writer = videos.VideoWriter(tmp_path / "clip.mp4", 10)
    for number, frame in enumerate(frames):
        writer.add(np.ascontiguousarray(frame), number / 10)
    writer.close()
    for number in (5, 20, 40):
        folders.save_image(tmp_path / f"labelled/{number:02}.png", frames[number])

    def records(name, per_second=10):
        found = model_labelled.images_at(tmp_path / name, per_second)
        images = distillation.Dataset(name, "images", (), {"train": found})
        return scanned(images, jobs.settings("centernet"), with_labels=False).splits["train"]

    *train, val = records("labelled")
    kept = np.flatnonzero(unlabelled.apart_from(records("clip.mp4"), train, [val]))
    assert set(range(21)) <= set(kept) <= set(range(25))
    assert len(records("clip.mp4", per_second=2)) == 12
