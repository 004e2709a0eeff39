"""The files of a run folder. docs/runs.md describes them."""

import dataclasses
import os
import time
from typing import Any

import safetensors.numpy
from etils import epath

from input_pipelines.dataset import Category
from input_pipelines.disk.fingerprint import Fingerprint
from input_pipelines.splitting.history import SeenImages
from trainers.config.values import Values, flatten, nest
from trainers.errors import ConfigError
from trainers.runs import migration, storage
from trainers.runs.lock import Lock

FORMAT_VERSION = 3


@dataclasses.dataclass(frozen=True)
class RunRecord:
    """The content of `config.json`."""

    values: Values
    classes: tuple[Category, ...]
    about: dict[str, Any]  # The values' sources, versions, command line and the like.

    @classmethod
    def from_json(cls, saved: Any, source: object) -> "RunRecord":
        """`source` is the file that it was read from, for messages."""
        if (
            not isinstance(saved, dict)
            or not {"format_version", "config", "classes"} <= saved.keys()
        ):
            raise ConfigError(f"{source} is not that of a Foveal run. Pick another --workdir.")
        if (version := saved.pop("format_version")) > FORMAT_VERSION:
            raise ConfigError(
                f"{source} has format {version}, from a newer Foveal. Upgrade to open it."
            )
        classes = tuple(Category(**category) for category in saved.pop("classes"))
        return cls(*migration.migrate(version, flatten(saved.pop("config")), classes, saved))

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "config": nest(self.values),
            "classes": [category._asdict() for category in self.classes],
            **self.about,
        }


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        self.path = storage.absolute(path)
        self.config = self.path / "config.json"
        self.fingerprint = self.path / "data.json"
        self.seen = self.path / "seen.safetensors"
        self.metrics = self.path / "metrics.jsonl"
        self.summary = self.path / "summary.json"
        self.parameters = self.path / "parameters.txt"
        self.report = self.path / "report.html"
        self.review = self.path / "review.html"
        self.predictions = self.path / "best_predictions.zip"
        self.teacher_labels = self.path / "teacher_labels.zip"
        self.onnx = self.path / "fast_model.onnx"  # Not a name that users give their own exports.
        self.onnx_contract = self.path / "fast_model.onnx.json"
        self.loss_plot = self.path / "loss.png"
        self.graph = self.path / "train_step.mlir"
        self.checkpoints = self.path / "checkpoints"
        self.best = self.path / "best"
        self.frozen = self.path / "frozen"
        self.pictures = self.path / "pictures"
        self.source = self.path / "source"
        self.next_level = self.path / "next_level"  # A user makes this file to ask for it.
        self.lock = Lock(self.path)

    def __str__(self) -> str:
        return self.name

    def claim(self) -> None:
        """Locks the folder if it exists, and refuses a path where a run would destroy something."""
        with storage.reading(self.path):
            self._claim()

    def _claim(self) -> None:
        for place in (self.path, *self.path.parents) if storage.is_local(self.path) else ():
            if place.exists() and not place.is_dir():
                raise ConfigError(
                    f"{place} is a file, and a run needs a folder. Pick another --workdir."
                )
        if not self.path.exists():
            return
        if not self.config.exists() and (taken := self._entries()):
            raise ConfigError(
                f"{self} holds {taken[0].name} but is not a Foveal run. Pick another --workdir."
            )
        self.lock.acquire()

    def _entries(self) -> list[epath.Path]:
        """What a run would have written here, `config.json` last. The rest is the user's."""
        paths = (x for x in vars(self).values() if isinstance(x, epath.Path))
        # A folder named `frozen` that holds no checkpoint is the user's own.
        ours = list(self.path.glob("frozen/*/checksums.json"))
        named = [x for x in paths if x != self.path and (ours or x != self.frozen)]
        patterns = ("events.out.tfevents.*", "source_from_step_*", "plugins", "leave_level_*")
        found = [path for pattern in patterns for path in self.path.glob(pattern)]
        return found + [path for path in reversed(named) if path.exists()]

    def wants_to_leave(self, level: int, step: int) -> bool:
        """Whether the user has asked to end this level. It is kept, so that no stop loses it."""
        if step % 50 and not storage.is_local(self.path):  # On a bucket, looking takes a while.
            return False
        kept = self.path / f"leave_level_{level + 1}"
        if self.next_level.exists():
            self.next_level.replace(kept)
        return kept.exists()

    def has_results(self) -> bool:
        directories = (
            directory for directory in (self.checkpoints, self.best) if directory.exists()
        )
        logged = self.metrics.exists() and self.metrics.stat().length > 0
        return logged or any(list(directory.iterdir()) for directory in directories)

    def create(self) -> None:
        with storage.writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        self.lock.acquire()

    def set_aside(self) -> epath.Path:
        """Moves the run's files into a subfolder, for `--restart`."""
        stamp = time.strftime("%Y%m%d-%H%M%S")
        names = (f"old-{stamp}{'+' * count}" for count in range(100))
        target = next(path for name in names if not (path := self.path / name).exists())
        with storage.writing(target):
            target.mkdir()
            for entry in self._entries():
                entry.rename(target / entry.name)
        return target

    def record(self) -> RunRecord | None:
        with storage.reading(self.path):
            if not self.config.exists():
                return None
        return RunRecord.from_json(storage.read_json(self.config), self.config)

    def write_record(self, record: RunRecord) -> None:
        storage.write_json(self.config, record.to_json())

    def read_fingerprint(self) -> Fingerprint:
        return storage.read_json(self.fingerprint) if self.fingerprint.exists() else {}

    def seen_images(self) -> SeenImages:
        if not self.seen.exists():
            return SeenImages.of_fingerprint(self.read_fingerprint())
        try:
            return SeenImages.from_arrays(safetensors.numpy.load(self.seen.read_bytes()))
        except (safetensors.SafetensorError, OSError, KeyError) as error:
            message = f"{self.seen} is damaged ({error}). Remove it, and resume the run."
            raise ConfigError(message) from error

    def write_seen_images(self, seen: SeenImages) -> None:
        storage.write(self.seen, safetensors.numpy.save(seen.to_arrays()))
