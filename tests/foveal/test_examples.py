"""The examples and the notebooks, run as a user would, and the docs against the configs."""

import html
import json
import os
import re
import runpy
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
import safetensors.numpy

import foveal
from docs import make_reference
from tests.support import folders, jobs
from trainers.config.files import load_file
from trainers.methods import BUILT_IN, find_task
from trainers.task import declared_keys

pytestmark = pytest.mark.slow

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

    assert load_file(EXAMPLES / "plain_backbone_config.py").assigned["model.name"] == "plain"
    params = jobs.experiment(task, {key: "plain"}).state_shapes.weights.params
    assert params["backbone/ConvNorm_0/conv/kernel"].shape == (3, 3, 3, 4)


@pytest.mark.parametrize("name", ["quick_start", "own_data"])
def test_notebook(name, tmp_path):
    """Without the cells that are for Colab, and with other values after the cell of parameters."""
    data = folders.write_voc(tmp_path / "data", folders.some_scenes(6))
    small = jobs.tiny_overrides("centernet") | {"model.pretrained": False, "log.report": True}
    fast = {"recipe": "fastest_cpu", "model.pretrained": False, "model.width": 4, "train.steps": 2}
    fast |= {"data.pixels": 32 * 48, "log.tensorboard": False, "log.report": False}
    if name == "own_data":
        pytest.importorskip("jax2onnx", reason="needs foveal[onnx]")
    code = ["display = print"]
    for cell in json.loads((jobs.ROOT / f"notebooks/{name}.ipynb").read_text())["cells"]:
        tags = cell["metadata"].get("tags", [])
        if cell["cell_type"] == "code" and "colab" not in tags:
            code.append("".join(cell["source"]))
        if "parameters" in tags:
            code.append(f"DATA, WORKDIR, SETTINGS = {str(data)!r}, 'run', {small!r}")
            code.append(f"FAST_SETTINGS = {fast!r}")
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
    assert ("boxes (1, " in done.stdout) == (name == "own_data")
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


@pytest.mark.parametrize(
    "name", ["changed_loss", "own_optimizer", "pretrained_backbone", "own_loop"]
)
def test_a_researchers_example_is_short(name):
    assert len((EXAMPLES / f"{name}.py").read_text().splitlines()) <= 40


def test_a_changed_loss_term_keeps_the_recipe(tiny_run, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    import changed_loss  # noqa: F401

    theirs, ours = (dict(jobs.resolved(task)) for task in ("heavy_heatmap", "centernet"))
    assert theirs == ours | {"task": "heavy_heatmap", "loss.heatmap_weight": 2.0}
    assert theirs["optimizer.clip_norm"] == 35
    terms = []
    for task in ("heavy_heatmap", "centernet"):
        method = foveal.build(task, jobs.tiny_overrides("centernet"))
        _, (named, _) = jax.jit(method.loss)(
            *method.init(), next(method.batches()), jax.random.key(0)
        )
        terms.append({name: float(value) for name, value in named.items()})
    assert terms[0] == pytest.approx(terms[1] | {"heatmap": 2 * terms[1]["heatmap"]}, rel=1e-5)


@pytest.mark.parametrize("name", ["signum", "contrib.muon"])
def test_any_optimizer_learns_and_resumes_exactly(name, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    import own_optimizer  # noqa: F401

    overrides = {"optimizer.name": name, "optimizer.weight_decay": 0.01}
    jobs.train_toy(tmp_path / "unbroken", overrides)
    shutil.copytree(tmp_path / "unbroken", tmp_path / "broken")
    (tmp_path / "broken/summary.json").unlink()
    shutil.rmtree(tmp_path / "broken/checkpoints/step_20")
    jobs.train_toy(tmp_path / "broken", overrides)
    assert jobs.summary(tmp_path / "broken") == jobs.summary(tmp_path / "unbroken")
    first, *_, last = jobs.log(tmp_path / "unbroken")
    assert last["train/loss"] < 0.8 * first["train/loss"]


def test_a_backbone_of_ones_own_starts_from_its_weights_under_a_free_name(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    import pretrained_backbone

    rng, file = np.random.default_rng(0), str(tmp_path / "model.safetensors")
    tensors = {
        f"bn1.{x}": rng.random(64) for x in ("weight", "bias", "running_mean", "running_var")
    }
    safetensors.numpy.save_file(tensors | {"conv1.weight": rng.random((64, 3, 7, 7))}, file)
    method = foveal.build("classification", {"model.name": "resnet_stem", "model.pretrained": file})
    params, state = method.init()
    np.testing.assert_allclose(params["backbone/first/norm/scale"], tensors["bn1.weight"], 1e-6)
    assert state.batch_stats["backbone/first/norm/var"][0] == np.float32(
        tensors["bn1.running_var"][0]
    )
    with pytest.raises(foveal.ModelError, match="built-in"):
        foveal.extend.register_backbone("resnet18", pretrained_backbone.Stem)


def test_a_loop_of_ones_own_learns(monkeypatch, capsys):
    build, tiny = foveal.build, jobs.tiny_overrides("centernet")
    monkeypatch.setattr(foveal, "build", lambda name, _: build(name, tiny), raising=False)
    monkeypatch.setattr(sys, "argv", ["own_loop.py", "41"])
    runpy.run_path(str(EXAMPLES / "own_loop.py"))
    first, _, last = map(float, re.findall(r"loss (\S+)", capsys.readouterr().out))
    assert last < first


def test_every_key_has_its_sentence():
    keys = [key for task in BUILT_IN for key in declared_keys(find_task(task)).values()]
    assert all(key.help.endswith(".") and len(key.help) > 8 for key in keys)


def test_the_config_reference_is_current():
    assert make_reference.KEYS_FILE.read_text() == make_reference.key_index()
    assert make_reference.PAGE.read_text() == make_reference.page(), (
        "run python -m docs.make_reference"
    )


def test_every_key_that_the_docs_name_exists():
    keys = {key for task in BUILT_IN for key in declared_keys(find_task(task))}
    sections = "|".join({key.partition(".")[0] for key in keys if "." in key})
    for page in [jobs.ROOT / "README.md", *(jobs.ROOT / "docs").glob("*.md")]:
        named = re.findall(
            rf"(?:`|--config\.)((?:{sections})\.[a-z_0-9]+)(?=[`=])", page.read_text()
        )
        files = {x for x in named if x.endswith((".txt", ".png", ".json", ".yaml", ".onnx", ".py"))}
        assert not set(named) - files - keys, page.name
