"""The figures of docs/shipping.md.

python -m benchmarks.shipping latency YOLO_FOLDER PLOT WORKDIR ...
python -m benchmarks.shipping quarter WORKDIR FOLDER
"""

import collections
import contextlib
import json
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

import foveal
from trainers.onnx_model import open_session
from trainers.saved_run import SavedRun
from trainers.scoring import evenly_spaced
from trainers.scoring_data import split_to_score

_YOLO_SIDES, _TURNS = (320, 640), 25


def latency(yolo_folder: str, plot: str, *workdirs: str) -> None:
    """Each run's ONNX file: its score, size and latency, in turns with YOLO26n on one thread.

    `benchmarks/peers/yolo_onnx.py` writes the YOLO files. Their times leave out resizing.
    """
    jobs: dict[str, tuple[Any, list[dict[str, np.ndarray]]]] = {}
    for side in _YOLO_SIDES:
        session = open_session(Path(yolo_folder, f"yolo26n_{side}.onnx"), threads=1)
        pixels = np.random.default_rng(0).random((1, 3, side, side), np.float32)
        jobs[f"YOLO26n at {side}"] = session, [{session.get_inputs()[0].name: pixels}]
    rows = {}
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        for number, workdir in enumerate(workdirs):
            run, path = SavedRun.open(workdir, "eval"), Path(workdir, "fast_model.onnx")
            if not path.exists():
                foveal.export(workdir, path := Path(scratch, f"{number}.onnx"), format="onnx")
            scores = foveal.eval(path, overrides={"data.path": run.config.data.path})
            key = f"val/{run.config.get('eval.score') or run.task.score}"
            own = json.loads(Path(workdir, "summary.json").read_text())["best"][key]
            rows[workdir] = Path(run.config.data.path).name, scores[key], own, path.stat().st_size
            dataset, split = split_to_score(run, None)
            images = (x.load().image for x in evenly_spaced(dataset.splits[split], _TURNS))
            jobs[workdir] = open_session(path, threads=1), [{"image": x[None]} for x in images]
    times = _in_turns(jobs)
    for name, ms in times.items():
        about = (
            "; {}: {:.3f}, its run {:.3f}; {:,} bytes".format(*rows[name]) if name in rows else ""
        )
        print(f"{name}: {ms:.1f} ms{about}")
    _plot(plot, times, rows)


def _in_turns(jobs: dict[str, tuple[Any, list[dict[str, np.ndarray]]]]) -> dict[str, float]:
    seconds = collections.defaultdict(list)
    for turn in range(_TURNS):
        for name, (session, feeds) in jobs.items():
            started = time.perf_counter()
            session.run(None, feeds[turn % len(feeds)])
            seconds[name].append(time.perf_counter() - started)
    return {name: 1000 * statistics.median(values) for name, values in seconds.items()}


def _plot(path: str, times: dict[str, float], rows: dict[str, tuple[Any, ...]]) -> None:
    points = collections.defaultdict(list)
    for workdir, (data, score, *_) in rows.items():
        points[data].append((times[workdir], score))
    axes = (figure := Figure((6.4, 3.6), layout="constrained")).subplots()
    for data, pairs in points.items():
        axes.plot(*zip(*sorted(pairs), strict=True), "o-", label=data)
    for name in times.keys() - rows.keys():
        axes.axvline(times[name], color="grey", linestyle=":")
        axes.text(times[name], 0.02, f" {name}", color="grey", size=8)
    axes.set(xscale="log", ylim=(0, 1), xlabel="Milliseconds per image, on one thread")
    axes.set(ylabel="AP, mIoU or accuracy")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=110)


def quarter(workdir: str, folder: str) -> None:
    """Lays out a Pascal VOC run's data with its split, but only every fourth training label.

    `FOLDER/labelled` has `train` and `val`. `FOLDER/images` has every image, and no label.
    """
    source = Path(SavedRun.open(workdir, "eval").config.data.path)
    split = json.loads(Path(workdir, "data.json").read_text())
    labels = {path.stem: path for path in source.rglob("*.xml")}
    (unlabelled := Path(folder, "images")).mkdir(parents=True)
    for role, every in (("train", 4), ("val", 1)):
        (labelled := Path(folder, "labelled", role)).mkdir(parents=True)
        for number, (name, _) in enumerate(split[role]):
            shutil.copy(source / name, unlabelled)
            if number % every == 0:
                shutil.copy(source / name, labelled)
                shutil.copy(labels[Path(name).stem], labelled)


if __name__ == "__main__":
    commands: dict[str, Any] = {"latency": latency, "quarter": quarter}
    commands[sys.argv[1]](*sys.argv[2:])
