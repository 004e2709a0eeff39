"""The commands, on CenterNet."""

import json

import jax
import numpy as np
from PIL import Image

from models.centernet.network import Maps
from models.centernet.targets import make_targets
from tests.support import folders, jobs


def test_perfect_maps_give_back_the_boxes_in_the_images_own_pixels():
    task = jobs.plan("centernet", {"data.image_size": (192, 160)}).task
    example = folders.some_scenes(1, (300, 500))[0]
    (view,) = task.views(example)
    targets = make_targets(view.sample["boxes"][None], view.sample["labels"][None], (48, 40, 6))
    size, offset = np.zeros((2, 48 * 40, 2))
    size[targets.cell[0]], offset[targets.cell[0]] = targets.size[0], targets.offset[0]
    maps = Maps(np.where(targets.heatmap == 1, 9.0, -9.0), size[None], offset[None])
    found = task.merge(example, [view], [jax.tree.map(lambda x: np.array(x[0]), task.decode(maps))])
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


def test_describe_trains_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert jobs.run("describe", *jobs.tiny_flags("centernet"), "--json") == 0
    found = json.loads(capsys.readouterr().out)
    assert found["memory_bytes"] > 16 * found["parameters"] > 0
    assert found["flops"] > found["parameters"]
    assert not list(tmp_path.iterdir())
