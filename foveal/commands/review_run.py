"""The `review` command."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

from evaluators.review.findings import Review
from foveal.reporting import review_page
from input_pipelines.example import Example, Record
from trainers.errors import ConfigError
from trainers.inference.batching import Inference
from trainers.inference.trained_model import prefetch_map
from trainers.reporting import console, display
from trainers.runs import storage
from trainers.runs.predictions import StoredPredictions
from trainers.saved_run import SavedRun
from trainers.scoring_data import split_to_score
from trainers.task import Task

_PRINTED_SUSPECTS = 5


@runtime_checkable
class Reviewable(Protocol):
    def review(self) -> Review:
        """Gathers what the page shows."""


def review(run: SavedRun, split: str | None) -> dict[str, Any]:
    """Writes `review.html` into the run's folder, and returns what `review --json` prints."""
    if run.folder is None:
        raise ConfigError("review writes into a run's folder, so --workdir must be one.")
    if not isinstance(run.task, Reviewable):
        raise ConfigError(f"review is for boxes, masks, classes and texts, not {run.config.task}.")
    dataset, split = split_to_score(run, split)
    records = dataset.splits[split]
    console.say(f"Reviewing {run.description} on {split} of {dataset.source}.")
    for note in dict.fromkeys(dataset.notes):
        console.say(note)
    task = run.with_room_for(records).task
    assert isinstance(task, Reviewable)
    reviewer = task.review()
    pairs = _predictions(run, task, records)
    for example, prediction in console.progress(pairs, len(records), "Predicting"):
        reviewer.add(example, prediction)
    found = reviewer.finish()
    ranked = sorted(zip(records, found.images, strict=True), key=lambda pair: -pair[1].badness)
    title = f"Review of {run.folder}"
    about = f"{task.config.task}, {run.description}, on {split} of {dataset.source}."
    storage.write(
        run.folder.review, review_page.page(title, about, found, ranked, task.class_names)
    )
    counts = collections.Counter(kind for image in found.images for kind, _ in image.errors)
    suspects: list[dict[str, Any]] = [
        {
            "file": record.name,
            "kind": x.kind,
            "score": round(x.score, 4),
            "class": x.name,
            "box": x.box,
        }
        for record, image in ranked
        if (x := image.suspect)
    ]
    suspects.sort(key=lambda suspect: -suspect["score"])
    result = {
        "step": run.step,
        "split": split,
        "images": len(records),
        "threshold": found.threshold,
        "scores": found.scores,
        "errors": {kind: {"count": counts[kind], "cost": x} for kind, x in found.costs.items()},
        "worst": [record.name for record, _ in ranked],
        "suspects": suspects,
        "page": f"{run.folder}/{run.folder.review.name}",
    }
    console.say(_summary(result))
    return result


def _predictions(
    run: SavedRun, task: Task, records: Sequence[Record]
) -> Iterator[tuple[Example, Any]]:
    """In the records' order: those that training stored, up to the first image that it lacks."""
    weights, stored = run.weights(), StoredPredictions()
    same = task is run.task and run.config.flags.keys() <= {"data.path", "data.format"}
    if run.folder and same:
        stored = StoredPredictions.load(run.folder, weights)
    examples = prefetch_map(lambda record: record.load(), records)
    for example in examples:
        if (prediction := stored.get(example)) is None:
            inference = Inference(task, run.mesh, task.config.eval.batch_size, with_losses=False)
            rest = inference(weights, itertools.chain([example], examples))
            yield from ((output.example, output.prediction) for output in rest)
            return
        yield example, prediction


def _summary(result: dict[str, Any]) -> str:
    lines = [display.headline(result["scores"], "")]
    if result["threshold"] is not None:
        lines.append(f"Counts are from a score of {result['threshold']:.2f} up, gains over all.")
    lines.append(f"  {'mistake':<12}{'count':>7}   gain without it")
    for kind, error in result["errors"].items():
        gains = ", ".join(f"{name} {gain:.3f}" for name, gain in error["cost"].items())
        lines.append(f"  {kind:<12}{error['count']:>7,}   {gains}")
    suspects = result["suspects"]
    lines.append(f"Images with likely label errors: {len(suspects):,}")
    for suspect in suspects[:_PRINTED_SUSPECTS]:
        place = f" at {[round(x) for x in suspect['box']]}" if suspect["box"] else ""
        name = console.one_line(suspect["class"])
        lines.append(f"  {suspect['file']}: {suspect['kind']}, {name}{place}")
    if len(suspects) > _PRINTED_SUSPECTS:
        lines.append(f"  and {len(suspects) - _PRINTED_SUSPECTS:,} more")
    return "\n".join([*lines, f"To see them, open {result['page']}."])
