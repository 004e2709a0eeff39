"""The `review` command."""

import collections
from typing import Any, Protocol, runtime_checkable

from evaluators.review.findings import Review
from foveal.reporting import review_page
from trainers.errors import ConfigError
from trainers.inference.batching import Inference, prefetch_map
from trainers.reporting import console, display
from trainers.runs import storage
from trainers.saved_run import SavedRun
from trainers.scoring_data import split_to_score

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
    inference = Inference(task, run.mesh, task.config.eval.batch_size, with_losses=False)
    outputs = inference(run.weights(), prefetch_map(lambda record: record.load(), records))
    for example, prediction, _ in console.progress(outputs, len(records), "Predicting"):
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


def _summary(result: dict[str, Any]) -> str:
    lines = [display.headline(result["scores"], "")]
    for kind, error in result["errors"].items():
        costs = ", ".join(f"{name} {gain:.3f}" for name, gain in error["cost"].items())
        lines.append(f"  {kind:<12}{error['count']:>7,}   costs {costs}")
    lines.append(f"Images with likely label errors: {len(result['suspects']):,}")
    lines += [f"  {x['file']}: {x['kind']}" for x in result["suspects"][:_PRINTED_SUSPECTS]]
    return "\n".join([*lines, f"To see them, open {result['page']}."])
