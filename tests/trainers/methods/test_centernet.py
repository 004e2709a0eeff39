"""The commands, on CenterNet."""

import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import foveal
from configs.centernet import PRESETS
from input_pipelines.example import Example
from models.centernet.network import CenterMaps
from models.centernet.targets import make_targets
from tests.support import folders, jobs
from trainers.saved_run import SavedRun
from trainers.scoring_data import split_to_score


def test_perfect_maps_give_back_the_boxes_in_the_images_own_pixels():
    task = jobs.experiment("centernet", {"data.image_size": (192, 160)}).task
    example = folders.some_scenes(1, (300, 500))[0]
    (view,) = task.views(example)
    targets = make_targets(view.sample["boxes"][None], view.sample["labels"][None], (48, 40, 6))
    size, offset = np.zeros((2, 48 * 40, 2))
    size[targets.cell[0]], offset[targets.cell[0]] = targets.size[0], targets.offset[0]
    maps = CenterMaps(np.where(targets.heatmap == 1, 9.0, -9.0), size[None], offset[None])
    found = task.merge(
        example, [view], [jax.tree.map(lambda x: np.array(x[0]), task.decode([maps]))]
    )
    evaluator = task.evaluator()
    evaluator.add(0, example.objects, found)
    assert evaluator.compute()["ap75"] > 0.99


def test_predict_has_an_entry_for_every_file(tiny_run, tmp_path, capsys):
    for name, size in {"a.jpg": (40, 90), "a.png": (300, 200), "deep/b c.PNG": (64, 64)}.items():
        folders.save_image(tmp_path / "in" / name, folders.some_scenes(1, size)[0].image)
    (tmp_path / "in/broken.jpg").write_text("no image")
    arguments = ("predict", f"--workdir={tiny_run('centernet')}", f"--input={tmp_path}/in")
    assert jobs.run(*arguments, f"--output={tmp_path}/out", "--threshold=0") == 0
    assert "broken.jpg is damaged" in capsys.readouterr().err
    entries = {e["file"]: e for e in json.loads((tmp_path / "out/predictions.json").read_text())}
    assert "error" in entries.pop("broken.jpg")
    assert len({entry["picture"] for entry in entries.values()}) == 3
    for entry in entries.values():
        boxes = np.array([found["box"] for found in entry["detections"]])
        assert (boxes >= 0).all()
        assert (boxes <= [entry["width"], entry["height"]] * 2).all()
        assert Image.open(tmp_path / "out" / entry["picture"]).mode == "RGB"
    assert jobs.run(*arguments, f"--output={tmp_path}/in") == 2


def test_own_folder_trains_and_changed_labels_are_not_resumed_over(tmp_path, capsys):
    root = folders.write_voc(tmp_path / "data", folders.some_scenes(12))
    same_program = {"data.max_objects": 8, "train.max_minutes": 1e-6}
    command = [
        *jobs.tiny_flags("centernet"),
        *jobs.flags(same_program),
        f"--workdir={tmp_path}/run",
    ]
    assert jobs.run(*command, f"--config.data.path={root}") == 75
    label = root / "Annotations/scene_2_3.xml"
    label.write_text(label.read_text().replace("<xmax>", "<xmax>1", 1))
    assert jobs.run(*command, f"--config.data.path={root}") == 2
    assert "1 changed (JPEGImages/scene_2_3.png)" in capsys.readouterr().err


def test_eval_on_another_folder_scores_all_of_it_by_class_name(tiny_run, tmp_path, capsys):
    workdir, examples, results = tiny_run("centernet"), folders.some_scenes(5), []
    for write in (folders.write_voc, folders.write_coco):  # These number the classes differently.
        root = write(tmp_path / write.__name__, examples)
        capsys.readouterr()
        assert jobs.run("eval", f"--workdir={workdir}", f"--config.data.path={root}", "--json") == 0
        results.append(json.loads(capsys.readouterr().out))
    assert results[0] == results[1]
    assert results[0]["images"] == 5


def test_500_objects_give_500_boxes():
    task = jobs.experiment(
        "centernet",
        {"data.image_size": (400, 320), "test.max_detections": 700, "test.nms": "plain"},
    ).task
    example, heatmap = (
        Example("", np.zeros((400, 320, 3), np.uint8)),
        np.full((1, 100, 80, 6), -20.0),
    )
    heatmap[0, 1::4, 1::4, 2] = 3
    maps = CenterMaps(heatmap, np.full((1, 100, 80, 2), 2.0), np.zeros((1, 100, 80, 2)))
    peaks = jax.tree.map(lambda x: np.array(x[0]), task.decode([maps]))
    assert (task.merge(example, task.views(example), [peaks]).scores > 0.5).sum() == 500


def test_results_file_has_the_users_ids_and_gives_pycocotools_the_same_scores(
    tiny_run, tmp_path, capsys
):
    root = folders.write_coco(tmp_path / "data", folders.some_scenes(5))
    test = {
        "data.path": root,
        "test.flip": True,
        "test.scales": (0.5, 1),
        "test.keep_resolution": True,
        "eval.batch_size": 2,
    }
    arguments = (
        "eval",
        f"--workdir={tiny_run('centernet')}",
        f"--results={tmp_path}/results.json",
        "--json",
    )
    capsys.readouterr()
    assert jobs.run(*arguments, *jobs.flags(test)) == 0
    scores = json.loads(capsys.readouterr().out)
    truth = COCO()
    truth.dataset = json.loads((root / "labels.json").read_text()) | {"info": {}}
    for number, item in enumerate(truth.dataset["annotations"], start=1):
        item |= {"id": number, "iscrowd": 0, "area": item["bbox"][2] * item["bbox"][3]}
    truth.createIndex()
    found = truth.loadRes(str(tmp_path / "results.json"))
    assert {item["category_id"] % 10 for item in found.anns.values()} == {5}
    official = COCOeval(truth, found, "bbox")
    official.evaluate()
    official.accumulate()
    official.summarize()
    assert scores["val/ar"] > 0  # Or any file would agree.
    np.testing.assert_allclose([scores["val/ap"], scores["val/ar"]], official.stats[[0, 8]])


@pytest.mark.parametrize("preset", PRESETS)
def test_preset_states_its_score_and_how_to_get_its_data(preset, tmp_path, capsys):
    config = foveal.extend.packaged_config(f"centernet:{preset}")
    assert ("not reproduced" if config.preset.score else "No score") in config.description
    assert jobs.run(f"--config=centernet:{preset}", f"--workdir={tmp_path}") == 2
    assert "This preset trains on" in capsys.readouterr().err


def test_describe_trains_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert jobs.run("describe", *jobs.tiny_flags("centernet"), "--json") == 0
    found = json.loads(capsys.readouterr().out)
    assert found["memory_bytes"] > 16 * found["parameters"] > 0
    assert found["flops"] > found["parameters"]
    assert not list(tmp_path.iterdir())


def test_splits_keep_their_names_after_validating_on_another(tiny_run, tmp_path):
    for count, split in enumerate(("train", "val", "test"), start=1):
        folders.write_voc(tmp_path / split, folders.some_scenes(4 * count)[-count:])
    workdir = shutil.copytree(tiny_run("centernet"), tmp_path / ".run")
    (workdir / "data.json").unlink()
    run = SavedRun.open(str(workdir), "eval")
    for name, value in {"data.path": str(tmp_path), "data.val_split": "test"}.items():
        run.config.set_value(name, value)
        run.config.saved[name] = value
    for asked, expected in ((None, ("test", 3)), ("val", ("val", 2)), ("test", ("test", 3))):
        dataset, split = split_to_score(run, asked)
        assert (split, len(dataset.split(split))) == expected


@pytest.mark.slow
def test_centernet_learns_through_the_trainer(tmp_path):
    data = folders.write_voc(tmp_path / "data", folders.some_scenes(1, (32, 32)))
    longer = {"data.path": data, "train.steps": 200, "optimizer.learning_rate": 0.02}
    longer["data.val_split"] = "train"
    longer |= dict.fromkeys(("log.every", "eval.every", "checkpoint.every"), 200)
    summary = foveal.train(
        "centernet", tmp_path / "run", overrides=jobs.tiny_overrides("centernet") | longer
    )
    assert summary["val/ap50"] > 0.5  # Rounding on another processor moves it by 0.1.
