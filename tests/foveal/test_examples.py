"""The examples and the notebooks, run as a user would, and the docs against the configs."""

import html
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import foveal
from docs import make_reference
from tests.support import folders, jobs
from trainers.config.loading import load_recipe
from trainers.methods import BUILT_IN, find_task

EXAMPLES = jobs.ROOT / "examples"
NASTY = "<img src=x> $\\oops$"


def test_the_sixth_task_gets_resume_devices_and_a_report_that_keeps_names_as_text(tmp_path):
    for number in range(24):
        image = np.random.default_rng(number).integers(99, size=(12, 12, 3), dtype=np.uint8)
        folders.save_image(
            tmp_path / "data" / ("_dark", NASTY)[number % 2] / f"{number}.png",
            image + 99 * (number % 2),
        )
    small = {
        "data.path": tmp_path / "data",
        "data.image_size": 8,
        "model.width": 4,
        "train.steps": 6,
        "log.tensorboard": False,
        "checkpoint.every": 2,
        "description": NASTY,
    }
    command = [
        f"--import={EXAMPLES}/classify.py",
        f"--config={EXAMPLES}/classify_config.py",
        *jobs.flags(small),
    ]
    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    assert "2 cpu" in jobs.finish(jobs.start(*command, f"--workdir={unbroken}", devices=2))
    jobs.finish(
        jobs.start(*command, f"--workdir={broken}", devices=2, sabotage="save:4:SIGKILL"), -9
    )
    assert "from step 2" in jobs.finish(jobs.start(*command, f"--workdir={broken}", devices=2))
    assert jobs.summary(broken) == jobs.summary(unbroken)

    page = (broken / "report.html").read_text()
    assert NASTY not in page
    assert html.escape(NASTY) in page
    assert all(
        x in page for x in ("Confusion matrix", "Highest loss", "compiling the step", "train.steps")
    )
    assert not re.search(r'(src|href)="(?!data:)', page)
    assert (broken / "loss.png").exists()


@pytest.mark.parametrize(
    ("task", "key"),
    [("centernet", "model.name"), ("fcis", "model.name"), ("segmentation", "model.backbone")],
)
def test_a_backbone_of_ones_own(task, key, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    import plain_backbone  # noqa: F401

    assert load_recipe(EXAMPLES / "plain_backbone_config.py").values["model.name"] == "plain"
    params = jobs.experiment(task, {key: "plain"}).state_shapes.weights.params
    assert params["backbone/ConvNorm_0/conv/kernel"].shape == (3, 3, 3, 4)


@pytest.mark.parametrize("name", ["quick_start", "own_data"])
def test_notebook(name, tmp_path):
    """Without the cells that are for Colab, and with other values after the cell of parameters."""
    data = folders.write_voc(tmp_path / "data", folders.some_scenes(6))
    small = jobs.tiny_overrides("centernet") | {"model.pretrained": False, "log.report": True}
    code = ["display = print"]
    for cell in json.loads((jobs.ROOT / f"notebooks/{name}.ipynb").read_text())["cells"]:
        tags = cell["metadata"].get("tags", [])
        if cell["cell_type"] == "code" and "colab" not in tags:
            code.append("".join(cell["source"]))
        if "parameters" in tags:
            code.append(f"DATA, WORKDIR, SETTINGS = {str(data)!r}, 'run', {small!r}")
    environment = os.environ | {"PYTHONPATH": str(jobs.ROOT)}
    done = subprocess.run(
        [sys.executable, "-c", "\n".join(code)],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stderr
    assert "Detections(boxes=" in done.stdout
    assert "Precision" in (tmp_path / "run/report.html").read_text()


def test_a_second_detector_learns_and_gets_flips_pictures_and_files(tmp_path, monkeypatch):
    assert len((EXAMPLES / "grid_detector.py").read_text().splitlines()) < 80
    monkeypatch.syspath_prepend(EXAMPLES)
    import grid_detector  # noqa: F401

    data = folders.write_voc(tmp_path / "data", folders.some_scenes(1, (64, 64)))
    small = {"data.path": data, "model.width": 4, "train.steps": 150, "train.batch_size": 2}
    small["data.val_split"] = "train"
    small |= {"optimizer.learning_rate": 0.02, "log.tensorboard": False, "log.report": False}
    assert foveal.train("grid", tmp_path / "run", overrides=small)["val/ap50"] > 0.5
    entries = [
        foveal.predict(tmp_path / "run", data, tmp_path / "out", threshold=0, overrides=test)[0]
        for test in ({}, {"test.flip": True})
    ]
    assert len(entries[0]["detections"]) < len(entries[1]["detections"])
    assert (tmp_path / "out" / entries[1]["picture"]).exists()


def test_every_key_has_its_sentence():
    keys = [key for task in BUILT_IN for key in find_task(task).declared_keys().values()]
    assert all(key.help.endswith(".") and len(key.help) > 8 for key in keys)


def test_the_config_reference_is_current():
    assert make_reference.KEYS_FILE.read_text() == make_reference.key_index()
    assert make_reference.PAGE.read_text() == make_reference.page(), (
        "run python -m docs.make_reference"
    )


def test_every_key_that_the_docs_name_exists():
    keys = {key for task in BUILT_IN for key in load_recipe(task).values}
    sections = "|".join({key.partition(".")[0] for key in keys if "." in key})
    for page in [jobs.ROOT / "README.md", *(jobs.ROOT / "docs").glob("*.md")]:
        named = re.findall(
            rf"(?:`|--config\.)((?:{sections})\.[a-z_0-9]+)(?=[`=])", page.read_text()
        )
        files = {
            name for name in named if name.endswith((".txt", ".png", ".json", ".yaml", ".onnx"))
        }
        assert not set(named) - files - keys, page.name
