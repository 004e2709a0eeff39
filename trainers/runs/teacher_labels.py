"""The labels that a run's teacher gave, which the run keeps so that it resumes without it."""

import dataclasses
import io
import json
import zipfile
from collections.abc import Mapping, Sequence

from input_pipelines.dataset import Category
from input_pipelines.splitting.history import SeenImages
from trainers.errors import ConfigError
from trainers.runs import storage
from trainers.runs.folder import RunFolder

_INDEX = "index.json"


@dataclasses.dataclass(frozen=True)
class TeacherLabels:
    classes: tuple[Category, ...]  # The teacher's.
    by_name: Mapping[str, bytes]  # Each image's `model_labelled.packed_labels`.
    notes: Sequence[str]  # On the images that were passed over.
    # What the teacher was trained on. The run saves that among its own seen images.
    seen: SeenImages | None = None

    def save(self, folder: RunFolder) -> None:
        index = {"classes": self.classes, "names": list(self.by_name), "notes": self.notes}
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            archive.writestr(zipfile.ZipInfo(_INDEX), json.dumps(index))
            for number, labels in enumerate(self.by_name.values()):
                archive.writestr(zipfile.ZipInfo(f"{number}.npz"), labels)
        storage.write(folder.teacher_labels, buffer.getvalue())

    @classmethod
    def load(cls, folder: RunFolder) -> "TeacherLabels | None":
        """None if the run has none."""
        if not (path := folder.teacher_labels).exists():
            return None
        try:
            archive = zipfile.ZipFile(io.BytesIO(path.read_bytes()))
            index = json.loads(archive.read(_INDEX))
            by_name = {x: archive.read(f"{number}.npz") for number, x in enumerate(index["names"])}
        except (OSError, zipfile.BadZipFile, KeyError) as error:
            raise ConfigError(
                f"{path} is damaged ({error}). Remove it, and the teacher labels the images again."
            ) from error
        return cls(tuple(Category(*pair) for pair in index["classes"]), by_name, index["notes"])
