"""Reading the inputs of a prediction, from files or from memory."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from input_pipelines.disk import bands, files, images
from input_pipelines.example import Example
from trainers.config.config import Config
from trainers.task import Task


class ImageReader:
    """A task with other inputs has a subclass of this as its `reader`."""

    def __init__(self, config: Config) -> None:
        self._config = config

    def find(self, folder: Path) -> list[Path]:
        """The files under a folder that `predict` takes."""
        return files.find_files(folder, files.IMAGE_SUFFIXES)

    def read(self, name: str, path: Path) -> Example:
        with self._scaling():
            return Example(name, images.read(path))

    def from_memory(self, name: str, pixels: Any) -> Example:
        """From a Pillow image, or a grey, RGB or RGBA array of uint8 or of floats from 0 to 1."""
        with self._scaling():
            return Example(name, images.from_memory(pixels, name))

    def picture(self, example: Example) -> Any:
        """The input as uint8 RGB, to show."""
        return example.image

    def _scaling(self) -> AbstractContextManager[None]:
        """In this block, images of over 8 bits are scaled as those of the training set were."""
        data = self._config.data
        return bands.scaled_from(bands.ranges_of(data.value_range, data.value_ranges))


def reader_of(task: Task) -> ImageReader:
    return getattr(task, "reader", None) or ImageReader(task.config)
