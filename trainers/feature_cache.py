"""The feature cache: training several times on the outputs of frozen layers.

A new batch of augmented views arrives every `train.view_repeats` steps. The steps between draw
from a window of the latest views, which fits `train.cache_mb`. A draw depends only on the seed and
the step, and features only on their view, so a resumed run computes them anew and gets the same.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from input_pipelines import loader
from input_pipelines.example import Sample
from trainers.experiment import Experiment
from trainers.state import Weights

_DRAWS = 2  # The loader's own random streams are 0 and 1.
# A wider window would use the first views far more often than the last.
_MAX_SHARE_OF_RUN = 0.25


class FeatureCache:
    def __init__(
        self, experiment: Experiment, features: Callable[..., Any], weights: Weights
    ) -> None:
        """`features` is the compiled `TrainStep.features`.

        `weights` are host arrays, of which only the frozen ones matter.
        """
        self._experiment, self._mesh = experiment, experiment.mesh.local()
        self._weights = self._mesh.put_state(weights)
        self._repeats, self._window = experiment.config.train.view_repeats, window(experiment)
        self._features = features

    def source_steps(self, steps: range) -> range:
        """The batches of the loader's stream that these train steps draw from."""
        first = max(0, steps.start // self._repeats - self._window + 1)
        return range(first, math.ceil(steps.stop / self._repeats))

    def batches(self, source: Iterator[Sample], steps: range) -> Iterator[Sample]:
        """This host's batches for `steps`, with features. `source` gives the `source_steps`."""
        numbered = zip(self.source_steps(steps), source, strict=True)
        cached: dict[int, Sample] = {}
        complete: set[int] = set()
        for step in steps:
            while (newest := step // self._repeats) not in cached:
                number, cached[number] = next(numbered)
                cached.pop(number - self._window, None)
            rng = np.random.default_rng([self._experiment.config.seed, _DRAWS, step])
            drawn = self._draw(cached, rng) if step % self._repeats else [newest] * self._rows
            for number in set(drawn) - complete:
                features = self._features(self._weights, self._mesh.put_batch(cached[number]))
                cached[number] = cached[number] | jax.device_get(features)
                complete.add(number)
            yield loader.stack(
                [{k: x[i] for k, x in cached[n].items()} for i, n in enumerate(drawn)]
            )

    @property
    def _rows(self) -> int:
        return self._experiment.config.train.batch_size // jax.process_count()

    def _draw(self, cached: dict[int, Sample], rng: np.random.Generator) -> list[int]:
        """A cached batch for each row. Row i comes from row i, so no view changes hosts."""
        names = self._experiment.task.input_names
        shapes = {number: [batch[name].shape for name in names] for number, batch in cached.items()}
        bucket = shapes[int(rng.choice(list(cached)))]
        drawn = rng.choice(
            [n for n in cached if shapes[n] == bucket], (jax.process_count(), self._rows)
        )
        return drawn[jax.process_index()].tolist()


def batch_bytes(experiment: Experiment) -> int:
    """The size of a batch of views with their features."""
    return sum(x.size * x.dtype.itemsize for x in experiment.step_batch_shapes.values())


def window(experiment: Experiment) -> int:
    """How many batches of views the cache holds."""
    train, span = experiment.config.train, experiment.config.schedule.steps
    fitting = train.cache_mb * 2**20 / batch_bytes(experiment)
    return max(1, int(min(fitting, _MAX_SHARE_OF_RUN * span / train.view_repeats)))
