"""Sends each report to the terminal and the run folder. Only the primary host has one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from trainers.errors import ConfigError
from trainers.experiment import Experiment
from trainers.reporting import metrics_log
from trainers.reporting.callbacks import Callback, Event, period_of
from trainers.reporting.display import Display
from trainers.reporting.tensorboard import TensorBoardMirror
from trainers.runs import storage
from trainers.runs.checkpoint import Checkpoint
from trainers.runs.folder import RunFolder
from trainers.runs.intervals import completes
from trainers.scoring import Evaluation
from trainers.visualization import drawing

_MAX_FRAMES = 30


class Details(NamedTuple):
    """What Foveal's own callbacks know beyond an event's public fields."""

    experiment: Experiment
    folder: RunFolder
    seconds: Mapping[str, float]  # This job's time, by activity.
    evaluation: Evaluation | None = None


class Reporter:
    def __init__(
        self,
        details: Details,
        callbacks: Sequence[Callback],
        stop: Callable[[], None],
        step: int,
        repeat_step: bool,
    ) -> None:
        """Deletes metrics and pictures from after `step`, and with `repeat_step` those at it."""
        self._details, self._callbacks, self._stop = details, callbacks, stop
        self._folder = folder = details.folder
        config = details.experiment.config
        kept = step - repeat_step
        rows = metrics_log.read(folder.metrics)
        metrics_log.rewrite(folder.metrics, [row for row in rows if row["step"] <= kept])
        for picture in folder.pictures.glob("step_*.png") if folder.pictures.exists() else ():
            if (number := picture.stem.removeprefix("step_")).isdigit() and int(number) > kept:
                picture.unlink()
        log = config.log
        self._tensorboard = (
            TensorBoardMirror(folder, log.tensorboard_dir) if log.tensorboard else None
        )
        self.display = Display(step, config.train.steps, config.train.batch_size)

    def report(self, step: int, values: dict[str, float], evaluation: Evaluation) -> None:
        details = self._details._replace(evaluation=evaluation)
        event = Event(step, str(self._folder), values, self._stop, _details=details)
        for callback in self._callbacks:
            callback.on_log(event)
            if evaluation.evaluator:
                callback.on_evaluation(event)
        values = {key: _number(key, value) for key, value in values.items()}
        if (picture := evaluation.picture) is not None:
            storage.write(self._folder.pictures / f"step_{step}.png", drawing.encode(picture))
        metrics_log.append(self._folder.metrics, {"step": step, **values})
        self.display.show(step, values)
        if self._tensorboard:
            self._tensorboard.refresh()

    def call_due(self, step: int, values: Mapping[str, float]) -> None:
        """Calls `on_interval` of each callback whose interval this step completes."""
        for callback in self._callbacks:
            period = period_of(callback, self._details.experiment.steps_per_epoch)
            if period and completes(step, period):
                callback.on_interval(Event(step, str(self._folder), dict(values), self._stop))

    def saving(self, step: int, wait: Callable[[], None]) -> None:
        """Calls each `on_checkpoint` callback, after `wait` has blocked until the save is done."""
        path = str(Checkpoint.at(self._folder.checkpoints, step).path)
        for callback in self._callbacks:
            if type(callback).on_checkpoint is not Callback.on_checkpoint:
                wait()
                callback.on_checkpoint(Event(step, str(self._folder), {}, self._stop, path))

    def animate(self) -> None:
        """Joins the evaluations' pictures, which show the same examples, into `progress.gif`."""
        steps = [row["step"] for row in metrics_log.read(self._folder.metrics) if "val/loss" in row]
        files = {step: self._folder.pictures / f"step_{step}.png" for step in steps}
        stride = len(steps) // _MAX_FRAMES + 1
        chosen = [step for step in steps[::-stride] if files[step].exists()]
        if len(chosen) > 1:
            frames = {f"step {step}": files[step].read_bytes() for step in reversed(chosen)}
            storage.write(self._folder.pictures / "progress.gif", drawing.animation(frames))

    def close(self, hurry: bool) -> None:
        self.display.close()
        if self._tensorboard:
            self._tensorboard.close(wait=not hurry)


def _number(key: str, value: Any) -> float:
    try:
        return value if isinstance(value, int) else float(value)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"A callback set {key} to {value!r}, which is not a number.") from error
