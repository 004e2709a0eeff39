"""Running a model on images and videos, and writing what it finds."""

import collections
import contextlib
import hashlib
import os
import statistics
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from foveal.predicting import inputs
from foveal.predicting.tally import Tally
from input_pipelines.disk import files, outputs, videos
from input_pipelines.errors import DataError
from input_pipelines.example import Example
from trainers.errors import ConfigError, RunError
from trainers.inference.reading import reader_of
from trainers.inference.trained_model import InferenceOutput, TrainedModel
from trainers.reporting import console
from trainers.runs import storage
from trainers.visualization import drawing

_INDEX = "predictions.json"
_MAX_STEM_BYTES = 200  # File systems allow 255, and the outputs' endings need some.
Entry = dict[str, Any]


@runtime_checkable
class WritesLabels(Protocol):
    def prelabels(self, format: str, folder: Path) -> Any:
        """The writer for `predict --labels`, which has `add` and `finish` as `PreLabels` does."""


def require_threshold(threshold: float | None) -> None:
    if threshold is not None and not 0 <= threshold <= 1:
        raise ConfigError(f"The threshold must be from 0 to 1, not {threshold}.")


def predict(
    run: TrainedModel,
    source: str,
    output: str,
    threshold: float | None,
    labels: str | None = None,
    pictures: bool = True,
) -> list[Entry]:
    """Writes `predictions.json`, pictures and `labels` to `output`, and returns the entries."""
    require_threshold(threshold)
    folder, given = Path(output).expanduser(), Path(source).expanduser()
    if folder.exists() and not folder.is_dir():
        raise ConfigError(f"--output: {output} is a file, and must be a folder.")
    if folder.resolve() == given.resolve():
        raise ConfigError("--output must differ from --input, or its pictures become inputs.")
    found, skipped = inputs.find(reader_of(run.task), given)
    job = _PredictJob(run, found, folder, threshold, labels, pictures)
    try:
        job.predict_images()
        job.predict_videos()
    finally:  # What was done until then is kept.
        entries = [entry for entry in job.entries.values() if len(entry) > 1]
        notes = job.finish(entries) if entries else []
    done = sum("error" not in entry for entry in entries)
    if job.unwritten:
        raise RunError(f"{job.unwritten[0]} {_INDEX} lists all {len(job.unwritten)} such inputs.")
    if not done:
        raise DataError(f"None of the {len(found)} files in {source} could be read.")
    kind = "files" if any(map(videos.is_video, found.values())) else "images"
    start = f"Predicted {done} of {len(found)} {kind} with {run.description}, into {output}."
    console.say("\n".join([start, *job.tally.lines(), job.timing(), *skipped, *notes]))
    return entries


class _PredictJob:
    def __init__(
        self,
        run: TrainedModel,
        found: dict[str, Path],
        folder: Path,
        threshold: float | None,
        labels: str | None,
        pictures: bool,
    ) -> None:
        self._task, self._files, self._folder = run.task, found, folder
        self._reader = reader_of(run.task)
        self._threshold, self._pictures = threshold, pictures
        self._stems = _output_stems(list(found))
        drawn = [folder / self._picture(name) for name in found if pictures]
        storage.require_free(folder / _INDEX, *drawn)
        self._labels = None
        if labels and isinstance(run.task, WritesLabels):
            self._labels = run.task.prelabels(labels, folder)
        elif labels:
            raise ConfigError(f"--labels is for boxes and masks, which {run.config.task} has not.")
        many = run.task.config.get("test.window") or any(map(videos.is_video, found.values()))
        batch_size = run.task.config.eval.batch_size
        batch_size = batch_size if many else min(batch_size, len(found))
        self._inference = run.inference(batch_size)
        self.entries: dict[str, Entry] = {name: {"file": name} for name in found}
        self.tally, self.unwritten = Tally(run.task, threshold), list[str]()
        self._started, self._images, self._seconds = time.monotonic(), 0, list[float]()

    def _picture(self, name: str) -> str:
        suffix = ".mp4" if videos.is_video(self._files[name]) else ".jpg"
        return self._stems[name] + outputs.PICTURE_ENDING + suffix

    def predict_images(self) -> None:
        names = [name for name, path in self._files.items() if not videos.is_video(path)]

        def readable() -> Iterator[Example]:
            for name in names:
                with self._noting_errors(name):
                    yield self._reader.read(name, self._files[name])

        for example, prediction, *_ in self._run(readable(), len(names), "Predicting"):
            stem, (height, width) = self._stems[example.name], example.image.shape[:2]
            entry: Entry = {"width": width, "height": height}
            with self._noting_errors(example.name):
                if self._pictures:
                    entry["picture"] = self._picture(example.name)
                    picture = drawing.encode(
                        self._task.draw(example, prediction, self._threshold), "JPEG"
                    )
                    storage.write_output(self._folder / entry["picture"], picture)
                entry |= self._task.describe(prediction, self._threshold, self._folder, stem)
                if self._labels:
                    path = self._files[example.name]
                    self._add_labels(
                        stem + path.suffix, files.read_bytes(path), example, prediction
                    )
                self.entries[example.name] |= entry

    def predict_videos(self) -> None:
        for name in (name for name, path in self._files.items() if videos.is_video(path)):
            with self._noting_errors(name), storage.writing(storage.absolute(self._folder)):
                self.entries[name] |= self._video(name)

    def _video(self, name: str) -> Entry:
        """Each frame's results go straight to a line of a file, so memory does not grow."""
        reader, stem = videos.VideoReader(self._files[name]), self._stems[name]
        entry: Entry = {"fps": reader.fps, "frames": 0, "results": f"{stem}_frames.jsonl"}
        times = collections.deque[float]()  # Of the frames that are on their way.

        def frames() -> Iterator[Example]:
            for number, (pixels, seconds) in enumerate(reader):
                times.append(seconds)
                yield self._reader.from_memory(f"{name}, frame {number}", pixels)

        with contextlib.ExitStack() as stack:
            draft = stack.enter_context(outputs.replacing(self._folder / entry["results"]))
            lines = stack.enter_context(draft.open("w", encoding="utf-8"))
            if self._pictures:
                entry["picture"] = self._picture(name)
                draft = stack.enter_context(outputs.replacing(self._folder / entry["picture"]))
                writer = videos.VideoWriter(draft, reader.fps)
                stack.callback(writer.close)
            for frame, (example, prediction, *_) in enumerate(
                self._run(frames(), reader.declared, name)
            ):
                own = f"{stem}_frames/{frame:06}"
                row = {"frame": frame, "seconds": round(seconds := times.popleft(), 4)}
                row |= self._task.describe(prediction, self._threshold, self._folder, own)
                lines.write(storage.to_json(row))
                if self._pictures:
                    writer.add(self._task.draw(example, prediction, self._threshold), seconds)
                if self._labels:
                    jpeg = drawing.encode(example.image, "JPEG")
                    self._add_labels(f"{stem}_{frame:06}.jpg", jpeg, example, prediction)
                height, width = example.image.shape[:2]
                entry |= {"frames": frame + 1, "width": width, "height": height}
        if reader.is_cut_short:
            console.warn(f"{name} is damaged or cut short, and ends after {seconds:.1f} s.")
        return entry

    def finish(self, entries: list[Entry]) -> list[str]:
        """Writes the files about the whole job, and returns what there is to say of the labels."""
        storage.write_output(self._folder / _INDEX, storage.to_json(entries, indent=2))
        with storage.writing(storage.absolute(self._folder)):
            return self._labels.finish() if self._labels else []

    def timing(self) -> str:
        each = 1000 * (time.monotonic() - self._started) / max(self._images, 1)
        if not self._seconds:
            return f"That took {each:,.0f} ms per image, with compiling, reading and writing."
        model = 1000 * statistics.median(self._seconds)
        return f"The model took {model:,.1f} ms per image, and {each:,.0f} ms with its files."

    def _run(
        self, examples: Iterable[Example], count: int, title: str
    ) -> Iterator[InferenceOutput]:
        for output in console.progress(self._inference(examples), count, title):
            self.tally.add(output.prediction)
            self._images += 1
            if output.seconds is not None:
                self._seconds.append(output.seconds)
            yield output

    def _add_labels(self, name: str, file: bytes, example: Example, prediction: Any) -> None:
        assert self._labels is not None
        with storage.writing(storage.absolute(self._folder / name)):
            self._labels.add(name, file, example, prediction, self._threshold)

    @contextlib.contextmanager
    def _noting_errors(self, name: str) -> Iterator[None]:
        """An input that cannot be read, or whose outputs cannot be written, stops no other."""
        try:
            yield
        except (DataError, RunError) as error:
            if len(self._files) == 1 and isinstance(error, DataError):
                raise
            console.warn(str(error))
            self.entries[name]["error"] = str(error)
            if isinstance(error, RunError):
                self.unwritten.append(str(error))


def _output_stems(names: list[str]) -> dict[str, str]:
    """Names without their suffixes, except where `a.jpg` and `a.png` would then collide."""
    stems = {name: name.removesuffix(Path(name).suffix) for name in names}
    counts = collections.Counter(stem.lower() for stem in stems.values())
    return {name: _shortened(x if counts[x.lower()] == 1 else name) for name, x in stems.items()}


def _shortened(stem: str) -> str:
    folder, name = os.path.split(stem)
    if len(encoded := os.fsencode(name)) <= _MAX_STEM_BYTES:
        return stem
    start = encoded[: _MAX_STEM_BYTES - 9].decode(errors="ignore")
    return os.path.join(folder, f"{start}-{hashlib.sha256(encoded).hexdigest()[:8]}")
