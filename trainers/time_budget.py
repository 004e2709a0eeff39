"""`train.minutes`: timing a few steps, and giving the run as many as fit."""

import contextlib
import copy
import functools
import time

import jax

from trainers import pace as pacing
from trainers.config import resolve
from trainers.config.config import DATA, Config
from trainers.config.measurement import TrainingSet
from trainers.config.values import Values
from trainers.device_loader import DeviceLoader
from trainers.distributed import hosts
from trainers.errors import ConfigError
from trainers.experiment import Experiment
from trainers.pace import Pace, PaceMeter
from trainers.programs import Programs
from trainers.reporting import console
from trainers.reporting.stopwatch import Stopwatch
from trainers.runs.progress import Progress
from trainers.state import TrainState

_TIMED_SHARE, _MAX_TIMED_SECONDS = 0.02, 20
_UNTIMED_SECONDS = 6  # For Python's imports, the last checkpoint and the report.
_MIN_STEPS = 20
# Above these shares of the time, a run is scored only at its end, and then on fewer images.
_SCORED_OFTEN, _SCORED_WHOLE = 0.15, 0.4
#: The compiled step reads none of these, so they may change after it has been timed.
_TIMES = ("train.steps", "schedule.", "curriculum.", "log.", "eval.", "checkpoint.")


class TimeBudget:
    def __init__(self, config: Config, started: float) -> None:
        """`config` is not resolved yet, and `started` is the job's start, by `time.monotonic`."""
        self._unresolved = copy.deepcopy(config)
        self._seconds, self._started = 60 * config["train.minutes"], started

    def fit(self, experiment: Experiment, programs: Programs, state: TrainState) -> None:
        """Sets the experiment's steps, and all that follows from them. `state` stays as it is."""
        console.say("Compiling and timing a few steps, to choose how many fit.")
        pace, config = self._time_steps(experiment, programs, state), experiment.config
        data = TrainingSet.of(experiment.levels, experiment.mesh.hardware())
        per_image = pacing.seconds_per_scored_image(experiment, pace)

        def adopt(values: Values) -> None:
            _take_times(config, self._resolved_with(values, data))

        def steps_that_fit() -> int:
            spent = time.monotonic() - self._started + _UNTIMED_SECONDS
            left = self._seconds - spent - pacing.seconds_besides_steps(experiment, pace)
            steps = max(_MIN_STEPS, int(float(f"{left / pace.step:.2g}")))
            return hosts.on_primary(lambda: steps)

        adopt({"train.steps": steps_that_fit()})  # How often it is scored follows from its length.
        scoring: Values = {}
        if pacing.scored_images(experiment) * per_image > _SCORED_OFTEN * self._seconds:
            scoring = {"eval.at_steps": None, "eval.every": config.train.steps}
        affordable = _SCORED_WHOLE * self._seconds / per_image if per_image else None
        if affordable and affordable < len(experiment.dataset.splits["val"]):
            scoring["eval.max_batches"] = max(1, int(affordable / config.eval.batch_size))
            console.warn("There is time to score only some validation images; `eval` scores all.")
        adopt(scoring | {"train.steps": config.train.steps})
        steps = steps_that_fit()
        if scoring:
            scoring["eval.every"] = steps
        adopt(scoring | {"train.steps": steps})
        if steps == _MIN_STEPS:
            console.warn(
                f"train.minutes={config.train.minutes:g} leaves hardly any time after starting and "
                f"compiling. The run takes {steps} steps all the same."
            )

    def _time_steps(self, experiment: Experiment, programs: Programs, state: TrainState) -> Pace:
        stopwatch, enough = Stopwatch(time.monotonic()), _TIMED_SHARE * self._seconds
        meter, trial = PaceMeter(experiment, stopwatch.seconds), experiment.mesh.put_state(state)
        batches, pace = DeviceLoader(experiment, programs, state.weights), None
        scheduled = [experiment.schedule(0)]
        feeding = pacing.FEATURES if experiment.caches_features else pacing.DATA
        with contextlib.closing(batches):
            batches.follow(Progress())
            for step in range(experiment.config.train.steps):
                with stopwatch(feeding):
                    [dispatch] = batches.take(1)
                with stopwatch(pacing.COMPILING):
                    program = programs.train_step(dispatch)
                with stopwatch(pacing.TRAINING):
                    trial, _ = program(trial, dispatch, scheduled)
                    jax.block_until_ready(trial.step)
                if reading := hosts.on_primary(functools.partial(meter.read, step + 1)):
                    pace, timed = reading
                    if pace.step * timed >= min(enough, _MAX_TIMED_SECONDS):
                        break
        if pace is None:
            raise ConfigError("The recipe's train.steps are too few to time, for train.minutes.")
        return pace

    def _resolved_with(self, values: Values, data: TrainingSet) -> Config:
        config = copy.deepcopy(self._unresolved)
        for name, value in values.items():
            if name == "train.steps" or name not in config.given:
                config.set_value(name, value, DATA)
                config.derived.add(name)
        resolve.resolve(config, data)
        return config


def _take_times(config: Config, other: Config) -> None:
    for name in config:
        if name.startswith(_TIMES):
            config.set_value(name, other[name], other.sources[name])
        elif config[name] != other[name]:
            raise ConfigError(f"{name} follows from train.steps, so with train.minutes, set it.")
    config.derived = other.derived
