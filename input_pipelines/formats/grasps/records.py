"""The record of one grasp example: its label, depth and colour files."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from input_pipelines.disk import files
from input_pipelines.example import Example
from input_pipelines.formats.grasps import point_clouds
from input_pipelines.grasping import depth


@dataclasses.dataclass(frozen=True)
class GraspRecord:
    name: str
    label_path: Path
    read_labels: Callable[[Path], np.ndarray]
    depth_path: Path | None
    colour_path: Path | None
    remember: bool = False  # Keep the decoded example in memory.

    @property
    def has_point_cloud(self) -> bool:
        return self.depth_path is not None and self.depth_path.suffix.lower() == ".txt"

    @property
    def paths(self) -> tuple[Path, ...]:
        inputs = tuple(filter(None, (self.depth_path, self.colour_path)))
        return (*(inputs or [self.label_path]), self.label_path)

    def load(self) -> Example:
        return self._remembered if self.remember else self._read()

    @functools.cached_property
    def _remembered(self) -> Example:
        return self._read()

    def _read(self) -> Example:
        read = point_clouds.depth_of if self.has_point_cloud else depth.read
        metres = read(self.depth_path) if self.depth_path else None
        example = depth.example(self.name, metres, self.colour_path)
        return dataclasses.replace(example, grasps=self.read_labels(self.label_path))

    def image_file(self) -> bytes:
        return files.read_bytes(self.colour_path) if self.colour_path else b""

    def digest(self, max_bytes: int) -> int:
        return files.files_digest((self.label_path, self.depth_path, self.colour_path), max_bytes)
