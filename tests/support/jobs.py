"""Starting Foveal as users do, in this process or in one of its own."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
TOY_CONFIG = str(ROOT / "tests/support/toy_config.py")
TOY_FLAGS = [f"--config={TOY_CONFIG}", "--import=tests.support.toy_task"]

_TINY = {
    "data.image_size": 32,
    "train.batch_size": 4,
    "train.steps": 12,
    "log.every": 2,
    "log.tensorboard": False,
    "log.report": False,
    "eval.every": 6,
    "eval.batch_size": 20,
    "checkpoint.every": 3,
    "optimizer.average_decay": 0.9,
}
_TINY_DETR = {
    "model.width": 4,
    "model.token_width": 8,
    "model.heads": 2,
    "model.feedforward": 8,
    "model.decoder_layers": 2,
    "test.max_detections": 5,
    "eval.max_batches": 1,
}
_TINY_MASKS = {"data.mask_size": 16, "model.mask_size": 16, "model.mask_width": 8}
# A task needs an entry here only to make its tests quicker still.
_NARROWER = {
    "centernet": {
        "model.name": "resnet18",
        "model.width": 4,
        "model.neck": (8, 8, 8),
        "model.head_width": 8,
    },
    "segmentation": {
        "model.backbone": "resnet18",
        "model.width": 4,
        "model.widths": (8, 8),
        "model.head_widths": (8,),
        "model.edge_head": True,
    },
    "fcis": {
        "model.width": 4,
        "model.proposals": 8,
        "model.anchor_sizes": (8, 16),
        "loss.anchors": 16,
        "loss.regions": 4,
        "test.max_detections": 5,
        "eval.max_batches": 1,
    },
    "detr": _TINY_DETR,
    "see": {
        "model.width": 8,
        "model.crop_size": (8, 32),
        "eval.max_batches": 1,
        "eval.fast_every": 4,
        "eval.fast_batches": 1,
        "curriculum.steps": 5,
    },
    "ggcnn": {
        "model.name": "ggcnn",
        "model.width": 16,
        "data.short_side": 36,
        "eval.max_batches": 1,
    },
}


# The defaults for real data, which train on the feature cache.
_TRANSFORMER = {
    "model.width": 8,
    "model.blocks": 2,
    "model.frozen_blocks": 1,
    "eval.max_batches": 1,
}
_TRANSFORMER |= {"train.view_repeats": 2, "train.matmul_precision": "float32"}
_NARROWER |= {
    "mask_detr": _TINY_DETR | _TINY_MASKS | {"model.frozen": "backbone", "train.view_repeats": 2},
    "classification": _TRANSFORMER | {"model.name": "dinov2_small"},
    "centernet+dinov2": _TRANSFORMER
    | {
        "model.name": "dinov2_small",
        "model.widths": (4, 4),
        "model.head_width": 4,
        "augment.mosaic": 0.5,
        "test.max_detections": 5,
        "model.frozen_blocks": 2,
    },
    "keypoints": _TRANSFORMER
    | {
        "model.name": "dinov2_small",
        "model.widths": (4, 4),
        "model.dilations": (1,),
        "model.head_width": 4,
        "model.heatmap_size": 8,
        "model.keypoint_width": 8,
        "model.frozen_blocks": 2,
        "test.max_detections": 5,
        "test.flip": True,
    },
    "rotated": {
        "model.width": 4,
        "model.stages": 3,
        "model.widths": (4, 4),
        "model.dilations": (1,),
        "model.head_width": 4,
        "test.max_detections": 5,
        "test.flip": True,
        "eval.max_batches": 1,
    },
    "segmentation+dinov2": _TRANSFORMER
    | {"model.backbone": "dinov2_small", "model.widths": (4, 4)},
}


def default_paths():
    """Every built-in task, as it trains by default on real data. `mask_detr` includes `detr`."""
    from trainers.methods import BUILT_IN

    tasks = [task for task in BUILT_IN if task != "detr"]
    return [f"{task}+dinov2" if f"{task}+dinov2" in _NARROWER else task for task in tasks]


def config_of(task):
    return task.partition("+")[0]


def tiny_overrides(task):
    return _TINY | _NARROWER.get(task, {})


def flags(overrides):
    return [f"--config.{key}={value}" for key, value in overrides.items()]


def tiny_flags(task):
    return (
        TOY_FLAGS
        if task == "toy"
        else [f"--config={config_of(task)}", *flags(tiny_overrides(task))]
    )


def run(*arguments):
    """In this process. Returns the exit status."""
    from foveal import cli

    return cli.main([str(argument) for argument in arguments])


def train_toy(workdir, overrides=None, *more, status=0):
    assert run(*TOY_FLAGS, f"--workdir={workdir}", *flags(overrides or {}), *more) == status


def settings(task, overrides=None):
    import tests.support.toy_task  # noqa: F401
    from trainers.config.files import load_file
    from trainers.config.loading import read_config

    file = load_file(TOY_CONFIG if task == "toy" else config_of(task))
    tiny = {} if task == "toy" else tiny_overrides(task)
    return read_config(file, tiny | (overrides or {}))


def levels(chosen):
    from trainers.data_splits import training_data

    return training_data(chosen)


def data(task, overrides=None):
    return levels(settings(task, overrides))[-1]


def experiment(task, overrides=None):
    from trainers.experiment import Experiment

    chosen = settings(task, overrides)
    return Experiment.make(chosen, levels(chosen))


def resolved(config, overrides=None, platform="cpu", levels_of=levels):
    """The complete config of a real network on a `platform`, without building that network."""
    from trainers.config import files, loading, measurement, resolve
    from trainers.distributed.hardware import Hardware
    from trainers.initialization import inherit_network

    chosen = loading.read_config(files.load_file(config), overrides or {})
    inherit_network(chosen)
    data = measurement.TrainingSet.of(levels_of(chosen), Hardware(platform, 1))
    resolve.resolve(chosen, data)
    return chosen


def start(*arguments, devices=1, sabotage="", program=("main.py",)):
    """In a process group of its own. `sabotage` is explained in `saboteur`."""
    xla = f"{os.environ['XLA_FLAGS']} --xla_force_host_platform_device_count={devices}"
    extra = ["--import=tests.support.saboteur"] if sabotage else []
    return subprocess.Popen(
        [sys.executable, *program, *map(str, arguments), *extra],
        cwd=ROOT,
        env=os.environ | {"XLA_FLAGS": xla, "SABOTAGE": sabotage},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def start_two(*arguments, sabotage=("", ""), **options):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster = [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--num_processes=2"]
    return [
        start(*arguments, *cluster, f"--process_id={host}", sabotage=sabotage[host], **options)
        for host in (0, 1)
    ]


def finish(process, status=0):
    """Waits for the process and all that share its output, and returns that."""
    try:
        output, _ = process.communicate(timeout=300)
    finally:
        process.kill()
    assert status is None or process.returncode == status, output
    return output


def predict(workdir, source, output, *more, status=0):
    """Runs the command, and returns the entries of `predictions.json`."""
    flags = f"--workdir={workdir}", f"--input={source}", f"--output={output}"
    assert run("predict", *flags, *more) == status
    return json.loads((output / "predictions.json").read_text())


def summary(workdir):
    return json.loads((workdir / "summary.json").read_text())


def config(workdir):
    return json.loads((workdir / "config.json").read_text())["config"]


def log(workdir):
    """`metrics.jsonl` without its timings."""
    rows = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return [{key: x for key, x in row.items() if not key.startswith("time/")} for row in rows]


def steps_in(directory):
    return sorted(int(path.name[5:]) for path in directory.iterdir() if path.name[5:].isdigit())
