"""Distillation: a teacher labels further images once, and they train beside the labelled ones."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from input_pipelines import model_labelled
from input_pipelines.dataset import Dataset
from input_pipelines.disk.scan import stats_of
from input_pipelines.errors import DataError
from input_pipelines.example import Example, Record
from input_pipelines.splitting import unlabelled
from trainers import data_splits
from trainers.config.config import Config
from trainers.data_splits import History
from trainers.data_validation import validated
from trainers.distributed import hosts
from trainers.errors import ConfigError
from trainers.inference.opening import open_model
from trainers.inference.trained_model import TrainedModel, prefetch_map
from trainers.methods import find_task
from trainers.reporting import console
from trainers.runs.teacher_labels import TeacherLabels


@runtime_checkable
class Teaches(Protocol):
    def labelled(self, example: Example, prediction: Any) -> Example:
        """The example with a prediction as its labels."""


def training_data(
    config: Config, history: History | None = None, stored: TeacherLabels | None = None
) -> tuple[list[Dataset], TeacherLabels | None]:
    """The run's levels, and the labels that its teacher added to the last of them.

    With the `stored` labels of a run that goes on, the teacher is not needed.
    """
    history = history or History()
    if not config["distill.teacher"] or config["data.path"] is None:
        return data_splits.training_data(config, history), None
    if stored:
        *easier, level = data_splits.training_data(config, history)
        return [*easier, _with_labels(level, _images(config, level), stored, config)], stored
    teacher = _open_teacher(config)
    # A student learns what its teacher knows of an image, so such an image cannot score it.
    history = history._replace(seen_by_teacher=teacher.seen_images())
    *easier, level = data_splits.training_data(config, history)
    if unknown := [name for name, _ in level.classes if name not in teacher.task.class_names]:
        raise ConfigError(
            f"distill.teacher does not know the class {unknown[0]!r} of {level.source}, and would "
            "teach the student to miss it."
        )
    if level.skeleton and teacher.config["data.keypoints"] != level.skeleton.names:
        raise ConfigError(f"distill.teacher has other keypoints than {level.source}.")
    images = _images(config, level)
    records, notes = _usable(config, [*easier, level], images)
    labels = hosts.on_primary(lambda: _label(teacher, records, notes))
    return [*easier, _with_labels(level, images, labels, config)], labels


def _open_teacher(config: Config) -> TrainedModel:
    path, problem = config["distill.teacher"], find_task(config["task"]).problem
    teacher = open_model(path, "predict", tune_process=False)
    if not isinstance(teacher.task, Teaches):
        raise ConfigError("distill.teacher must be a model of boxes, masks or classes.")
    if teacher.task.problem != problem:
        raise ConfigError(f"distill.teacher: {path} is for {teacher.task.problem}, not {problem}.")
    return teacher


def _images(config: Config, level: Dataset) -> Dataset:
    """Those at `distill.unlabelled`, scanned, or else the training images, as the split `train`."""
    if not (path := config["distill.unlabelled"]):
        return Dataset(level.source, "images", (), {"train": level.splits["train"]})
    records = model_labelled.images_at(Path(path), config["distill.frames_per_second"])
    images = Dataset(path, "images", (), {"train": records}, origins={"train": "unlabelled"})
    return data_splits.scaled(validated(images, config, with_labels=False), config)


def _usable(
    config: Config, levels: Sequence[Dataset], images: Dataset
) -> tuple[Sequence[Record], list[str]]:
    """The images that the teacher is to label, and a note on each kind of the others."""
    records = images.splits["train"]
    if not config["distill.unlabelled"]:
        return records, []
    if (pattern := config["data.group"]) and not any(stats_of(x).group for x in records):
        raise ConfigError(
            f"data.group={pattern} matches no path in {images.source}, such as {records[0].name}, "
            "so images of the groups that validate could not be kept out."
        )
    real = [level for level in levels if level.is_scanned]
    train = [record for level in real for record in level.splits["train"]]
    held_out = [x for level in real for x in (*level.splits.get("val", ()), *level.left_out)]
    apart = list(itertools.compress(records, unlabelled.apart_from(records, train, held_out)))
    labelled = {stats_of(record).pixels for record in train}
    new = [record for record in apart if stats_of(record).pixels not in labelled]
    counts = {
        "they or their groups validate": len(records) - len(apart),
        "they have labels of their own": len(apart) - len(new),
    }
    notes = [f"Not given to the teacher, as {why}: {n:,}." for why, n in counts.items() if n]
    if not new:
        raise DataError(" ".join([f"{images.source} holds no image to add.", *notes]))
    return new, notes


def _label(teacher: TrainedModel, records: Sequence[Record], notes: list[str]) -> TeacherLabels:
    task = teacher.task
    assert isinstance(task, Teaches)
    examples = (Example(x.name, x.image) for x in prefetch_map(lambda x: x.load(), records))
    outputs = teacher.inference(teacher.config.eval.batch_size)(examples)
    console.say(f"The teacher is labelling {len(records):,} images.")
    packed = [
        model_labelled.packed_labels(task.labelled(output.example, output.prediction))
        for output in console.progress(outputs, len(records), "Labelling")
    ]
    names = (record.name for record in records)
    return TeacherLabels(
        task.classes, dict(zip(names, packed, strict=True)), notes, teacher.seen_images()
    )


def _with_labels(level: Dataset, images: Dataset, labels: TeacherLabels, config: Config) -> Dataset:
    records: list[Record] = [
        model_labelled.ModelLabelled(record, labels.by_name[record.name])
        for record in images.splits["train"]
        if record.name in labels.by_name
    ]
    added = Dataset(images.source, "model-labelled", labels.classes, {"train": records})
    added = dataclasses.replace(added, origins={"train": "model-labelled"})
    added = validated(added.with_classes(level.classes), config)
    note = f"Of the training images, {len(records):,} from {images.source} are model-labelled."
    return dataclasses.replace(
        level,
        splits=level.splits | {"train": [*level.splits["train"], *added.splits["train"]]},
        notes=(*level.notes, note, *labels.notes, *images.notes, *added.notes),
    )
