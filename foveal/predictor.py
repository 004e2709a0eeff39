"""A trained model as a function."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import Image

from input_pipelines.example import Example
from input_pipelines.predictions import Result
from trainers.errors import ConfigError
from trainers.inference.batching import Inference, prefetch_map
from trainers.saved_run import SavedRun

#: An image file, a Pillow image, or an array as `Task.input_from` describes it.
Input = str | os.PathLike[str] | Image.Image | np.ndarray | dict[str, np.ndarray]


def require_threshold(threshold: float | None) -> None:
    if threshold is not None and not 0 <= threshold <= 1:
        raise ConfigError(f"The threshold must be from 0 to 1, not {threshold}.")


class Predictor:
    """From `foveal.load` or `foveal.pretrained`. It compiles once for each shape of input."""

    def __init__(self, run: SavedRun) -> None:
        self.classes: list[str] = run.task.class_names
        self.step: int = run.step
        self._task, self._weights = run.task, run.mesh.local().put_state(run.weights())
        self._inference = functools.cache(
            lambda size: Inference(run.task, run.mesh, size, with_losses=False)
        )

    def __call__(self, inputs: Input | Sequence[Input], threshold: float | None = None) -> Any:
        """One `Result` for one input. A list of any sizes, or `[N, H, W, C]`, gives a list."""
        require_threshold(threshold)
        several = isinstance(inputs, list | tuple) or getattr(inputs, "ndim", 0) == 4
        items: list[Any] = list(cast(Any, inputs)) if several else [inputs]
        inference = self._inference(1 if len(items) < 2 else self._task.config.eval.batch_size)
        examples = prefetch_map(lambda pair: self._example(*pair), enumerate(items))
        results = [
            self._result(x.example, x.prediction, threshold)
            for x in inference(self._weights, examples)
        ]
        return results if several else results[0]

    def _example(self, number: int, item: Any) -> Example:
        if isinstance(item, str | os.PathLike):
            return self._task.read_input(os.fspath(item), Path(item).expanduser())
        return self._task.input_from(f"Input {number}", item)

    def _result(self, example: Example, prediction: Any, threshold: float | None) -> Result:
        result = self._task.result(prediction, threshold)
        result._draw = functools.partial(self._task.draw, example, prediction, threshold)
        return result
