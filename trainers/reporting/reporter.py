"""Sends each report to the terminal and the run folder. Only the primary host has one."""

from collections.abc import Mapping

import numpy as np
from ml_collections import ConfigDict

from trainers.reporting import drawing, metrics_log
from trainers.reporting.display import Display
from trainers.reporting.tensorboard import TensorBoardMirror
from trainers.runs import storage
from trainers.runs.folder import RunFolder

_MAX_FRAMES = 30


class Reporter:
    def __init__(self, folder: RunFolder, config: ConfigDict, step: int, repeat_step: bool) -> None:
        """Forgets what was reported after `step`, and at it if that report is to be repeated."""
        self._folder = folder
        kept = step - repeat_step
        rows = metrics_log.read(folder.metrics)
        metrics_log.rewrite(folder.metrics, [row for row in rows if row["step"] <= kept])
        for picture in folder.pictures.glob("step_*.png") if folder.pictures.exists() else ():
            if (number := picture.stem.removeprefix("step_")).isdigit() and int(number) > kept:
                picture.unlink()
        self._tensorboard = TensorBoardMirror(folder) if config.log.tensorboard else None
        self.display = Display(step, config.train.steps, config.train.batch_size)

    def report(self, step: int, values: Mapping[str, float], picture: np.ndarray | None) -> None:
        if picture is not None:
            storage.write(self._folder.pictures / f"step_{step}.png", drawing.encode(picture))
        metrics_log.append(self._folder.metrics, {"step": step, **values})
        self.display.show(step, values)
        if self._tensorboard:
            self._tensorboard.refresh()

    def animate(self) -> None:
        """Joins the evaluations' pictures, which all show the same examples."""
        steps = [row["step"] for row in metrics_log.read(self._folder.metrics) if "val/loss" in row]
        files = {step: self._folder.pictures / f"step_{step}.png" for step in steps}
        chosen = [
            step for step in steps[:: -(len(steps) // _MAX_FRAMES + 1)] if files[step].exists()
        ]
        if len(chosen) > 1:
            frames = {f"step {step}": files[step].read_bytes() for step in reversed(chosen)}
            storage.write(self._folder.pictures / "progress.gif", drawing.animation(frames))

    def close(self, hurry: bool) -> None:
        self.display.close()
        if self._tensorboard:
            self._tensorboard.close(wait=not hurry)
