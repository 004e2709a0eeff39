"""Observations of Foveal through its public surface.

`record.py` made them of the release, and the tests repeat them on the current code.
"""

import contextlib
import dataclasses
import inspect
import io
import json
import re
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image

import foveal
from tests.support import jobs

HERE = Path(__file__).parent
SURFACE = HERE / "surface.json"
TASKS = ("centernet", "segmentation", "fcis", "ggcnn", "see")
#: The stored runs of each format.
CASES = {
    1: TASKS,
    2: ("centernet+dinov2", "segmentation+dinov2", "classification", "detr", "mask_detr"),
}
_OPERATORS = ("__call__", "__getitem__", "__len__")


def read_json(path):
    return json.loads(path.read_text())


def key_paths(value, prefix=""):
    """Every key in a JSON value, as in `detections[].box`."""
    if isinstance(value, list):
        return sorted({path for item in value for path in key_paths(item, f"{prefix}[]")})
    if not isinstance(value, dict):
        return []
    children = {f"{prefix}.{key}" if prefix else key: item for key, item in value.items()}
    return sorted([*children, *(x for key in children for x in key_paths(children[key], key))])


def printed(*arguments):
    """The standard output of a command that succeeds."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            status = jobs.run(*arguments)
        except SystemExit as stop:
            status = stop.code
    assert status == 0
    return output.getvalue()


def usage(*command):
    """The flags, subcommands and choices in the first paragraph of `--help`."""
    text = re.sub(r"\x1b\[[\d;]*m", "", printed(*command, "--help")).partition("\n\n")[0]
    choices = [x for group in re.findall(r"\{(.*?)\}", text) for x in group.split(",")]
    return sorted({*re.findall(r"--[\w-]+", text), *choices})


def config_values(config):
    """A config as `{"train.steps": 100}`, with values as JSON holds them."""

    def leaves(tree, prefix):
        for key, value in tree.items():
            if isinstance(value, dict):
                yield from leaves(value, f"{prefix}{key}.")
            else:
                yield prefix + key, value

    return json.loads(json.dumps(dict(leaves(config.to_dict(), ""))))


def parameters(function):
    """As Python writes them, as in `["config", "workdir=", "*", "restart="]`.

    `=` marks an optional one. Those before `/` go by position only, those after `*` by name only.
    """
    found = [
        x.replace(annotation=x.empty, default=x.empty if x.default is x.empty else None)
        for x in inspect.signature(function).parameters.values()
        if not x.name.startswith("_")
    ]
    text = str(inspect.Signature(found))[1:-1].replace("=None", "=")
    return text.split(", ") if text else []


def members(kind):
    """A class's public fields, attributes and methods, apart from those of other libraries."""
    names = set()
    for base in kind.__mro__:
        if base.__module__.partition(".")[0] not in ("abc", "builtins", "flax", "typing"):
            names |= {*vars(base), *inspect.get_annotations(base)}
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    return sorted(name for name in names if not name.startswith("_") or name in _OPERATORS)


def unpack(task, folder, version=1):
    """The run folder that the release left when it was stopped part-way."""
    with tarfile.open(HERE / f"format_{version}/{task}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / task


def sample_input(task):
    """A bright box on a noisy ground, as RGB or as depth in metres."""
    y, x, channel = np.indices((48, 48, 3))
    pixels = (7 * x * x + 13 * y * y + 5 * x * y + 31 * channel) % 61
    pixels[10:30, 16:40] += (190, 120, 40)
    if task == "ggcnn":
        return (0.7 - pixels[..., 0] / 4000).astype(np.float32)
    return pixels.astype(np.uint8)


def load_and_call(task, workdir):
    """The predictor's attributes, and its result's type and leading values."""
    predictor = foveal.load(workdir)
    result = predictor(sample_input(task), None if task == "segmentation" else 0)
    match task:
        case "classification":
            values = {"score": result.score, "name": result.name}
        case "centernet" | "fcis" | "detr" | "mask_detr":
            values = {"score": result.scores[0], "box": result.boxes[0], "name": result.names[0]}
        case "segmentation":
            counts = np.bincount(result.mask.ravel(), minlength=len(result.classes))
            values = {"shares": counts / result.mask.size}
        case "ggcnn":
            values = {"quality": result.qualities[0], "corners": result.corners[0].ravel()}
        case "see":
            values = {"text": result.text, "confidence": result.confidence}
    about = {"step": predictor.step, "classes": predictor.classes, "type": type(result).__name__}
    return about | {key: np.asarray(value).tolist() for key, value in values.items()}


def predict(task, workdir, folder):
    """`predictions.json` for one good file and one damaged one."""
    (inputs := folder / "inputs").mkdir()
    flags = ["--config.eval.batch_size=1"]  # The predictor's, so that nothing compiles again.
    flags += [] if task == "segmentation" else ["--threshold=0"]
    if task == "ggcnn":
        np.save(inputs / "a.npy", sample_input(task))
        flags.append("--config.test.intrinsics=(60,60,24,24)")
    else:
        Image.fromarray(sample_input(task)).save(inputs / "a.png")
    (inputs / "damaged.tiff").write_text("?")
    printed("predict", f"--workdir={workdir}", f"--input={inputs}", f"--output={folder}/to", *flags)
    return read_json(folder / "to/predictions.json")


def score(workdir):
    return json.loads(printed("eval", f"--workdir={workdir}", "--json"))


def export(workdir, folder):
    flags = (f"--workdir={workdir}", "--format=stablehlo", f"--output={folder}/model")
    return json.loads(printed("export", *flags, "--json"))


def metrics(workdir):
    """`metrics.jsonl`, with its timings."""
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def check(folder):
    """Of a small YOLO set with one damaged image, so that a problem is listed."""
    images, labels = folder / "data/images", folder / "data/labels"
    images.mkdir(parents=True)
    labels.mkdir()
    (folder / "data/data.yaml").write_text("names:\n  - box\n")
    for number in range(4):
        Image.fromarray(sample_input("centernet") + number).save(images / f"{number}.png")
        (labels / f"{number}.txt").write_text("0 0.58 0.42 0.5 0.42\n")
    (images / "3.png").write_text("?")
    flags = (f"--config.data.path={folder}/data", f"--output={folder}/check.png")
    return json.loads(printed("check", *jobs.tiny_flags("centernet"), *flags, "--json"))


def describe(folder):
    found = json.loads(printed("describe", *released("ggcnn")["flags"], "--json"))
    return found | {"config": list(found["config"])}  # Its keys have a test of their own.


def compare(folder):
    workdirs = [unpack(task, folder) for task in ("centernet", "segmentation")]
    return json.loads(printed("compare", *workdirs, f"--output={folder}/plot.png", "--json"))


#: The commands whose `--json` has the same keys for every task.
REPORTS = {"check": check, "describe": describe, "compare": compare}


def released(task, version=1):
    """The flags of a stored run, and what the release computed with them."""
    return read_json(HERE / f"format_{version}/{task}.json")


class StopAt(foveal.Callback):
    """Stops a run at its checkpoint of this step."""

    def __init__(self, step):
        self.step = step

    def on_checkpoint(self, event):
        if event.step == self.step:
            event.stop()
