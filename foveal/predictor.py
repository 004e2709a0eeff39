"""A trained model as a function."""

import collections
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from PIL import Image

from foveal.predicting import inputs as input_files
from foveal.predicting.predict_files import require_threshold
from input_pipelines.disk import videos
from input_pipelines.errors import DataError
from input_pipelines.example import Example
from input_pipelines.predictions import Prediction, Result
from trainers.inference.findings import default_threshold
from trainers.inference.reading import reader_of
from trainers.inference.trained_model import TrainedModel, prefetch_map
from trainers.reporting import console

#: An image file, a Pillow image, or an array as `ImageReader.from_memory` describes it.
Input = str | os.PathLike[str] | Image.Image | np.ndarray | dict[str, np.ndarray]


@runtime_checkable
class HasResults(Protocol):
    def result(self, prediction: Any, threshold: float | None) -> Result:
        """The prediction as a predictor returns it, without what is under the threshold."""


class _Item(NamedTuple):
    load: Callable[[], Example]
    file: str | None = None
    frame: int | None = None


class Predictor:
    """From `foveal.load` or `foveal.pretrained`. It compiles once for each shape of input."""

    def __init__(self, run: TrainedModel) -> None:
        self.classes: list[str] = run.task.class_names
        self.step: int = run.step
        #: The least score that is kept, unless a call gives another. None keeps everything.
        self.threshold: float | None = default_threshold(run.task)
        self._task = run.task
        self._reader = reader_of(run.task)
        self._inference = functools.cache(run.inference)
        self._inference(1)  # Reads the weights now, before a run that is training replaces them.

    def __call__(
        self,
        inputs: Input | Iterable[Input],
        threshold: float | None = None,
        *,
        skip_errors: bool = False,
    ) -> Any:
        """One `Result` for one image. Whatever else `stream` takes gives a list."""
        results = list(self.stream(inputs, threshold, skip_errors=skip_errors))
        return next(iter(results), None) if _is_one_image(inputs) else results

    def stream(
        self,
        inputs: Input | Iterable[Input],
        threshold: float | None = None,
        *,
        skip_errors: bool = False,
    ) -> Iterator[Result]:
        """Yields a `Result` per image, in order and in bounded memory.

        `inputs` is an image, a folder, a glob, a video, an array `[N, H, W, C]`, or any iterable of
        those. With `skip_errors`, what cannot be read gets a warning and no result.
        """
        require_threshold(threshold)
        threshold = self.threshold if threshold is None else threshold
        alone = _is_one_image(inputs) or (
            isinstance(inputs, list | tuple) and len(inputs) == 1 and _is_one_image(inputs[0])
        )
        inference = self._inference(1 if alone else self._task.config.eval.batch_size)
        waiting: collections.deque[_Item] = collections.deque()

        def loaded(item: _Item) -> tuple[_Item, Example | DataError]:
            try:
                return item, item.load()
            except DataError as error:
                return item, error

        def examples() -> Iterator[Example]:
            for item, example in prefetch_map(loaded, self._items(inputs)):
                if not isinstance(example, DataError):
                    waiting.append(item)
                    yield example
                elif skip_errors:
                    console.warn(str(example))
                else:
                    raise example

        return (
            self._result(waiting.popleft(), x.example, x.prediction, threshold)
            for x in inference(examples())
        )

    def _items(self, inputs: Any, number: int = 0) -> Iterator[_Item]:
        if isinstance(inputs, str | os.PathLike):
            yield from self._items_at(os.fspath(inputs))
        elif _is_one_image(inputs):
            # The caller may reuse its array for the next frame.
            pixels = inputs.copy() if isinstance(inputs, np.ndarray) else inputs
            yield _Item(functools.partial(self._reader.from_memory, f"Input {number}", pixels))
        else:
            for index, item in enumerate(inputs):
                if isinstance(item, list | tuple):
                    item = np.asarray(item)
                yield from self._items(item, index)

    def _items_at(self, name: str) -> Iterator[_Item]:
        path = Path(name).expanduser()
        if path.is_dir() or input_files.is_pattern(path):
            for file in input_files.find(self._reader, path).files.values():
                yield from self._items_at(str(file))
        elif not videos.is_video(path):
            yield _Item(functools.partial(self._reader.read, name, path), name)
        else:
            try:
                for frame, (pixels, _) in enumerate(videos.VideoReader(path)):
                    yield _Item(
                        functools.partial(self._reader.from_memory, name, pixels), name, frame
                    )
            except DataError as error:
                yield _Item(functools.partial(_raise, error), name)

    def _result(
        self, item: _Item, example: Example, prediction: Any, threshold: float | None
    ) -> Result:
        result: Result = Prediction(prediction)
        if isinstance(self._task, HasResults):
            result = self._task.result(prediction, threshold)
        result.file, result.frame = item.file, item.frame
        result._draw = functools.partial(self._task.draw, example, prediction, threshold)
        result._draw_other = functools.partial(self._task.draw, example)
        return result


def _raise(error: DataError) -> Example:
    raise error


def _is_one_image(inputs: Any) -> bool:
    if isinstance(inputs, str | os.PathLike):
        path = Path(inputs).expanduser()
        return not (path.is_dir() or input_files.is_pattern(path) or videos.is_video(path))
    if hasattr(inputs, "ndim"):
        return inputs.ndim != 4
    return isinstance(inputs, Image.Image | Mapping) or not isinstance(inputs, Iterable)
