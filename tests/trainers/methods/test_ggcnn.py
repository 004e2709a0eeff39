import dataclasses
import json

import cv2
import jax
import numpy as np
import pytest

from foveal.commands.describe_config import dry_run
from input_pipelines.grasping import depth, rectangles
from input_pipelines.synthetic import grasp_scenes
from models.ggcnn.network import GraspMaps
from tests.support import folders, jobs
from trainers.config.files import load_file
from trainers.optim.schedules import make_schedule
from trainers.reporting import overview


@pytest.mark.parametrize(
    ("preset", "count", "epoch"),
    [
        ("cornell", 62_420, 1000),
        ("jacquard", 62_420, 1000),
        ("graspnet", 70_196, 800),
        ("cornell_ggcnn4", 14_698_852 + 3 * 9 * 64, 1000),
    ],
)
def test_presets(preset, count, epoch):
    experiment = dry_run(load_file(f"ggcnn:{preset}"), {})
    assert overview.count(experiment.state_shapes.weights.params) == count
    assert (experiment.config.train.steps, experiment.config.eval.every) == (50 * epoch, epoch)
    rates = [make_schedule(experiment.config)(step) for step in (0, epoch - 1, epoch, 2 * epoch)]
    np.testing.assert_allclose(rates, [1e-3, 1e-3, 0.95e-3, 0.9025e-3], 1e-6)


@pytest.mark.parametrize("crop", [None, 80])
def test_perfect_maps_score_one_in_the_original_pixels(crop):
    task = jobs.experiment(
        "ggcnn",
        {
            "data.short_side": 96,
            "data.image_size": 80,
            "test.paper_crop": crop,
            "loss.name": "squared",
        },
    ).task
    evaluator = task.evaluator()
    for index in range(4):
        example = grasp_scenes.GraspScene(2, index, 200).load()
        [view] = views = task.views(example)
        angle, opening = view.sample["angle"][None], view.sample["opening"][None]
        share = opening / task.config.model.max_opening
        peaks, maps = task.decode(
            GraspMaps(1.0 * (share > 0), np.cos(2 * angle), np.sin(2 * angle), share)
        )
        decoded = type(peaks)(*(np.asarray(x[0]) for x in peaks)), maps
        evaluator.add(index, task.truth(example), task.merge(example, views, [decoded]))
    assert evaluator.compute() == {"grasp_accuracy": 1, "grasp_accuracy_top5": 1}


@pytest.mark.parametrize(
    ("loss", "quality"), [("masked", 0.5), ("cross_entropy", 0.5), ("squared", 0), ("smooth_l1", 0)]
)
def test_the_quality_passes_a_sigmoid_only_if_it_was_trained_as_a_logit(loss, quality):
    task = jobs.experiment("ggcnn", {"loss.name": loss}).task
    _, maps = jax.jit(task.decode)(GraspMaps(*np.zeros((4, 1, 16, 16), np.float32)))
    np.testing.assert_array_equal(maps.quality, quality)


def test_only_the_paper_crop_lets_labels_steer_the_view():
    example = grasp_scenes.GraspScene(2, 0, 96).load()
    moved = dataclasses.replace(example, grasps=example.grasps - example.grasps.mean((0, 1)))
    for crop in (None, 32):
        task = jobs.experiment("ggcnn", {"data.short_side": 96, "test.paper_crop": crop}).task
        first, second = (task.views(x)[0].sample["depth"] for x in (example, moved))
        assert np.array_equal(first, second) == (crop is None)


def test_predict_takes_depth_files_and_gives_pixels_and_metres(tiny_run, tmp_path):
    example = grasp_scenes.GraspScene(2, 1, 160).load()
    millimetres = (1000 * example.depth[:120]).astype(np.uint16)
    millimetres[50:60, 70:90] = 0
    folders.save_image(tmp_path / "in/colour.png", example.image)
    cv2.imwrite(tmp_path / "in/a.png", millimetres)
    np.save(tmp_path / "in/b.npy", np.where(millimetres, millimetres / np.float32(1000), np.nan))
    np.save(tmp_path / "in/camK.npy", np.eye(3))
    (tmp_path / "in/broken.tiff").write_text("?")
    arguments = (f"--workdir={tiny_run('ggcnn')}", f"--input={tmp_path}/in", "--threshold=0")
    intrinsics = "--config.test.intrinsics=(200,200,80,60)"
    assert jobs.run("predict", *arguments, f"--output={tmp_path}/out", intrinsics) == 0
    a, b, broken = json.loads((tmp_path / "out/predictions.json").read_text())
    assert "damaged" in broken["error"]
    assert (a["width"], a["height"]) == (160, 120)
    assert a["grasps"] == b["grasps"]
    qualities = [grasp["quality"] for grasp in a["grasps"]]
    assert qualities == sorted(qualities, reverse=True)
    best = a["grasps"][0]
    (x, y), z = best["centre"], best["camera"]["position"][2]
    assert z == pytest.approx(
        depth.fill_holes(depth.read(tmp_path / "in/a.png"))[round(y), round(x)], abs=1e-4
    )
    np.testing.assert_allclose(
        best["camera"]["position"][:2], [(x - 80) * z / 200, (y - 60) * z / 200], atol=1e-4
    )
    np.testing.assert_allclose(np.mean(best["corners"], 0), best["centre"], atol=0.01)
    assert rectangles.parameters(np.array([best["corners"]]))[0, 3] == pytest.approx(
        best["opening"], abs=0.02
    )
    assert (tmp_path / "out" / a["picture"]).exists()


@pytest.mark.parametrize(
    "pair",
    [
        ("pcd01d.tiff", "pcd01r.png"),
        ("0_a_perfect_depth.tiff", "0_a_RGB.png"),
        ("depth/1.png", "rgb/1.jpg"),
        ("x_depth.npy", "x_color.png"),
        ("depth_shots/a_depth.png", "depth_shots/a_rgb.png"),
    ],
)
def test_colour_is_found_by_the_depth_files_name(pair, tmp_path):
    folders.save_image(tmp_path / pair[1], np.zeros((4, 4, 3), np.uint8))
    assert depth.colour_beside(tmp_path / pair[0]) == tmp_path / pair[1]


@pytest.mark.parametrize(
    "overrides",
    [
        {"data.camera": "kinect"},
        {"data.split": 0.5},
        {"model.backbone": "dla34"},
        {"data.channels": "nothing"},
    ],
    ids=str,
)
def test_a_setting_without_effect_is_refused(overrides, tmp_path, capsys):
    assert jobs.run("--config=ggcnn", *jobs.flags(overrides), f"--workdir={tmp_path}") == 2
    assert next(iter(overrides)) in capsys.readouterr().err


def test_max_batches_caps_validation_in_training_but_not_in_eval(tiny_run, capsys):
    assert jobs.config(tiny_run("ggcnn"))["eval"]["max_batches"] == 1
    assert jobs.run("eval", f"--workdir={tiny_run('ggcnn')}", "--checkpoint=last", "--json") == 0
    scored = json.loads(capsys.readouterr().out)
    assert scored["images"] == 200
    assert scored["val/loss"] != pytest.approx(jobs.summary(tiny_run("ggcnn"))["val/loss"], 1e-5)
