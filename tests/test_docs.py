"""The commands and snippets of the README and the docs, run in order with tiny networks."""

import functools
import importlib.util
import itertools
import re
import shlex
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import safetensors.numpy

import foveal
from foveal import api, arguments
from foveal.commands import check_data, describe_config
from foveal.exporting import timing
from input_pipelines.disk import videos
from input_pipelines.synthetic import grasp_scenes
from tests.support import cases, folders, jobs, originals
from trainers import train
from trainers.config import files, loading
from trainers.methods import BUILT_IN, selection
from trainers.reporting import overview
from trainers.runs import original_file

PAGES = [jobs.ROOT / "README.md", *sorted((jobs.ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# These install, or start what the other tests and the benchmarks cover.
OTHER_PROGRAMS = ("make", "pip", "sbatch")
HAS_ONNX = importlib.util.find_spec("jax2onnx") is not None
# Nothing on these pages uses the run that it starts, so the step is traced and not compiled.
ONLY_TRACED = {*BUILT_IN, "architecture", "clusters", "config", "data", "predict"} - {"ggcnn"}
EXAMPLE_TASKS = {"model.width": 4, "train.steps": 2, "log.tensorboard": False, "log.report": False}


def scenes(first):
    return folders.some_scenes(first + 8)[first:]


def photos(root):
    return cases.put(root, {f"{x}.jpg": y.image for x, y in zip("ab", scenes(30), strict=False)})


def classes(root):
    return cases.put(root, {f"{n % 2}/{n}.png": x.image for n, x in enumerate(scenes(0))})


def misspelt(root):
    names = cases.put(root, {"classes.txt": "Cat\ncat\nkitten\nblurry"})
    for number, scene in enumerate(scenes(40)):
        cases.put(
            names, {f"{number}.png": scene.image, f"{number}.txt": f"{number % 4} .5 .5 .4 .4"}
        )


def masks(root):
    for number, scene in enumerate(scenes(0)):
        mask = (scene.image[..., 0] > 127).astype(np.uint8)
        cases.put(root, {f"images/{number}.png": scene.image, f"masks/{number}.png": mask})


def grasps(root):
    folders.write_cornell(root, [x.load() for x in grasp_scenes.dataset(36).split("val")[:5]])


def clip(path):
    writer = videos.VideoWriter(path, 10)
    for number, scene in enumerate(scenes(0)[:3]):
        writer.add(scene.image, number / 10)
    writer.close()


#: What the pages take for granted, and how to make it.
GIVEN = {
    "my_data": lambda path: folders.write_voc(path, scenes(0)),
    "batch_1": misspelt,
    "batch_2": lambda path: folders.write_voc(path, scenes(20)),
    "my_classes": classes,
    "my_grasps": grasps,
    "photos": lambda path: cases.put(photos(path), {"day/cam1_0.jpg": scenes(0)[0].image}),
    "new_photos": photos,
    "more_photos": photos,
    "photo.jpg": lambda path: folders.save_image(path, scenes(0)[0].image),
    "depth.png": lambda path: cv2.imwrite(path, np.full((48, 64), 700, np.uint16)),
    "clip.mp4": clip,
    "ggcnn.safetensors": lambda path: safetensors.numpy.save_file(originals.ggcnn("ggcnn"), path),
    "snapshot_model.npz": lambda path: np.savez(path, **originals.fcis()),
    "examples": lambda path: path.symlink_to(jobs.ROOT / "examples"),
}
#: The folder `DIR` of each method's page.
DIRS = {
    "classification": classes,
    "see": lambda path: folders.write_lines(path, ["fog", "horn", "bell", "buoy"], listed=True),
    **dict.fromkeys(("detr", "fcis"), lambda path: folders.write_instance_maps(path, scenes(0))),
    "keypoints": lambda path: folders.write_aircraft(path, "coco", keypoints=True),
    "rotated": lambda path: folders.write_aircraft(path, "dota", keypoints=False),
    "segmentation": masks,
}


@pytest.fixture(scope="module")
def given(tiny_run, tmp_path_factory):
    """`GIVEN`, with the runs."""

    @functools.cache
    def on_my_data():
        root, overrides = tmp_path_factory.mktemp("docs"), jobs.tiny_overrides("centernet")
        overrides = overrides | {"data.path": str(GIVEN["my_data"](root / "data"))}
        train.run_training(files.load_file("centernet"), overrides, str(root / "run"))
        return root / "run"

    return GIVEN | {
        "runs/my_data": lambda path: shutil.copytree(on_my_data(), path),
        "runs/centernet-my_data": lambda path: shutil.copytree(on_my_data(), path),
        "runs/centernet-scenes": lambda path: shutil.copytree(tiny_run("centernet"), path),
        "runs/see-scenes": lambda path: shutil.copytree(tiny_run("see"), path),
        "model.safetensors": lambda path: foveal.export(on_my_data(), path, format="weights"),
    }


def provide_inputs(text, given):
    """Makes the files that `text` names, but for those that it writes itself."""
    if "--output=" in text or "foveal.predict(" in text:
        written = re.findall(r'--output=(\S+)|"(\S+)", (?:labels|format)=', text)
        for name in map("".join, written):
            text = text.replace(f"={name}", "").replace(f'"{name}"', "")
    for name, make in given.items():
        if re.search(rf"[\s=\"']{re.escape(name)}([\s/\"']|$)", text) and not Path(name).exists():
            make(Path(name))


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """In an empty folder, where every config has a tiny network.

    What is only traced or described takes the default path. Training shares other tests' programs.
    """

    def read_config(recipe, overrides, command=None, paths=()):
        task = recipe.assigned["task"]
        path = next((x for x in paths if jobs.config_of(x) == task), task)
        backbone = (recipe.assigned | overrides).get("model.name")
        is_example = task not in BUILT_IN or backbone in ("plain", "resnet_stem")
        small = EXAMPLE_TASKS if is_example else jobs.tiny_overrides(path)
        if "train.latency_ms" in overrides:
            small = EXAMPLE_TASKS | {"recipe": "fastest_cpu", "model.pretrained": False}
            small["data.pixels"] = 32 * 48
        values = small | overrides
        if "data.path" in overrides and task == "see":  # It reads lines, and needs no crops.
            values.pop("model.crop_size")
        if recipe.assigned.get("recipe") == "house_numbers":  # Its networks need 40 pixels.
            del values["data.image_size"], values["model.crop_size"]
        if "train.epochs" in overrides:
            values |= {"train.steps": None, "train.epochs": 0.001, "data.image_size": 32}
        return loading.read_config(recipe, values, command)

    monkeypatch.setattr(train, "read_config", read_config)
    for module in (check_data, describe_config):
        by_default = functools.partial(read_config, paths=jobs.default_paths())
        monkeypatch.setattr(module, "read_config", by_default)
    monkeypatch.setattr(selection, "_choose_detector", lambda *_: ("centernet", ""))
    monkeypatch.setattr(timing, "latency_ms", lambda _: 1.0)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)


def trace_only(recipe, overrides, *_):
    untimed = {key: x for key, x in overrides.items() if key != "train.minutes"}
    describe_config.dry_run(recipe, untimed).lower()
    return {"workdir": "", "finished": False}


def is_assignment(word):
    return re.match(r"[A-Z_]+=", word)


def run_command(line, given):
    words = list(itertools.dropwhile(is_assignment, shlex.split(line, comments=True)))
    if not words or words[0] in OTHER_PROGRAMS:
        return
    if words[:2] == ["python", "-c"]:  # It needs PyTorch, and is the line that a refusal gives.
        assert words[2] in original_file.TO_SAFETENSORS
        return
    if words[:2] == ["python", "-m"]:
        assert importlib.util.find_spec(words[2])
        return
    assert words[0] == "foveal" or words[:2] == ["python", "main.py"], line
    words = words[1:] if words[0] == "foveal" else words[2:]
    provide_inputs(" ".join(words), given)
    # test_devices.py starts several hosts, and test_detr.py runs the published model.
    is_published = words[0] == "predict" and "--config=detr" in words
    if (
        "--coordinator" in line
        or is_published
        or (re.search("onnx|latency", line) and not HAS_ONNX)
    ):
        assert arguments.parse(words).command
        return
    assert jobs.run(*words) == 0, line


def run_snippet(code, page, scope, given):
    if "onnxruntime" in code and not HAS_ONNX:
        return
    provide_inputs(code, given)
    if code.startswith("config."):
        task = page.stem if page.stem in BUILT_IN else "centernet"
        exec(code, scope := {"config": foveal.extend.packaged_config(task)})
    else:
        exec(code, scope)
    if config := scope.get("config") or scope.pop("get_config", lambda: None)():
        describe_config.dry_run(files.load_file(config), {})


@pytest.mark.slow
@pytest.mark.usefixtures("tiny")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.stem
)
def test_a_pages_commands_and_snippets_run(page, given, tiny_run, monkeypatch):
    if page.stem == "see":  # It starts from this run, which must really train.
        tiny_run("see")
    if page.stem in ONLY_TRACED:
        monkeypatch.setattr(api, "run_training", trace_only)
    DIRS.get(page.stem, GIVEN["my_data"])(Path("DIR"))
    scope = {}
    for language, block in BLOCK.findall(page.read_text()):
        if language == "python":
            run_snippet(block, page, scope, given)
        else:
            for line in block.replace("\\\n", "").splitlines():
                run_command(line, given)


@pytest.mark.parametrize("task", BUILT_IN)
def test_describe_counts_the_flops_of_each_untouched_config(task):
    assert overview.forward_flops(describe_config.dry_run(files.load_file(task), {})) > 1e6
