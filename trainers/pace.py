"""How fast a run trains on this machine, and so how long the rest of it will take."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from trainers.experiment import Experiment
from trainers.runs.intervals import Intervals

#: The activities of a step, as a `Stopwatch` names them.
TRAINING, FEATURES, DATA = "training", "computing features", "waiting for data"
COMPILING = "compiling the step"
_WARM_UP_STEPS = 2  # These compile, and fault their memory in.
_FORWARD_SHARE = 1 / 3  # Of a step, whose backward pass costs twice its forward pass.
_SIZED_EXAMPLES = 3


class Pace(NamedTuple):
    """Seconds on this machine."""

    step: float  # With its share of loading and of the feature cache.
    forward: float  # Of the whole network on a training batch.
    compiling: float  # Before the first step.


class PaceMeter:
    """Times a run's first steps, in whole cycles of the feature cache."""

    def __init__(self, experiment: Experiment, spent: Mapping[str, float]) -> None:
        """`spent` is a `Stopwatch`'s running count of seconds by activity."""
        self._cycle, self._spent = experiment.config.train.view_repeats or 1, spent
        self._first_step, self._before = 0, dict[str, float]()

    def read(self, step: int) -> tuple[Pace, int] | None:
        """The pace after `step` steps and how many it timed, unless a cycle is incomplete."""
        if self._first_step < _WARM_UP_STEPS:
            self._first_step, self._before = step, dict(self._spent)
            return None
        if (steps := step - self._first_step) % self._cycle:
            return None
        training, features, data = (
            (self._spent.get(name, 0) - self._before.get(name, 0)) / steps
            for name in (TRAINING, FEATURES, DATA)
        )
        forward = features * self._cycle + training * _FORWARD_SHARE
        compiling = self._before.get(COMPILING, 0) + self._before.get(FEATURES, 0)
        return Pace(training + features + data, forward, compiling), steps


def seconds_per_scored_image(experiment: Experiment, pace: Pace) -> float:
    """By the size of a validation image's views against that of a training sample."""
    task, records = experiment.task, experiment.dataset.splits.get("val", ())[:_SIZED_EXAMPLES]
    if not (experiment.config.eval.enabled and records):
        return 0
    name = task.input_names[0]
    views = [view for record in records for view in task.views(record.load())]
    values = sum(view.sample[name].size for view in views) / len(records)
    if getattr(task, "averages_flips", False) and experiment.config.test.flip:
        values *= 2
    return pace.forward * values / math.prod(experiment.batch_shapes()[name].shape)


def scored_images(experiment: Experiment) -> int:
    """How many images all the run's evaluations score together."""
    when, intervals = experiment.config.eval, Intervals(experiment.config, 1)
    images = len(experiment.dataset.splits.get("val", ()))

    def limited(batches: int | None) -> int:
        return min(images, batches * when.batch_size) if batches else images

    full, fast = intervals.evaluation_counts()
    return full * limited(when.max_batches) + fast * limited(when.fast_batches)


def seconds_besides_steps(experiment: Experiment, pace: Pace) -> float:
    """Of all the evaluations, with compiling them, which takes about half as long as the step."""
    scoring = scored_images(experiment) * seconds_per_scored_image(experiment, pace)
    return scoring + pace.compiling / 2 if scoring else 0


def in_words(seconds: float) -> str:
    """A rough duration, such as "about 4 minutes"."""
    if seconds < 50:
        return "under a minute"
    if seconds < 90:
        return "about a minute"
    if seconds < 2 * 3600:
        return f"about {seconds / 60:.0f} minutes"
    return f"about {seconds / 3600:.0f} hours"
