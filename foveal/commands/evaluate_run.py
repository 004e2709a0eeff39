"""The `eval` command."""

import statistics
from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

from input_pipelines.dataset import ABSENT
from input_pipelines.example import Example
from trainers.distributed import hosts
from trainers.errors import ConfigError, RunError
from trainers.inference.trained_model import InferenceOutput, TrainedModel
from trainers.reporting import console, display
from trainers.runs import storage
from trainers.scoring import score
from trainers.scoring_data import split_to_score


@runtime_checkable
class HasCocoResults(Protocol):
    def results(
        self, example: Example, prediction: Any, ids: Mapping[int, int]
    ) -> list[dict[str, Any]]:
        """Rows of a COCO results file. `ids` has the scored set's category id for each label."""


def evaluate(run: TrainedModel, split: str | None, results: str | None) -> dict[str, Any]:
    """Returns `step`, `split`, `images` and the scores, named `val/...` on any split.

    An ONNX file also gets its median `latency_ms`.
    With `results`, the predictions are also written to that file in COCO's results format.
    """
    if results and not isinstance(run.task, HasCocoResults):
        raise ConfigError(f"--results: {run.config.task} has no COCO results format.")
    if results:
        hosts.on_primary(lambda: storage.require_free(results))
    dataset, split = split_to_score(run, split)
    records = dataset.splits[split]
    console.say(f"Scoring {run.description} on {split} of {dataset.source}.")
    for note in dict.fromkeys(dataset.notes):
        console.say(note)
    run = run.with_room_for(records)
    ids = {
        label: category.id
        for label, category in enumerate(dataset.classes)
        if category.id != ABSENT
    }
    rows: list[dict[str, Any]] = []

    seconds: list[float] = []

    def collect(result: InferenceOutput) -> None:
        if result.seconds is not None:
            seconds.append(result.seconds)
        if results and isinstance(run.task, HasCocoResults):
            rows.extend(run.task.results(result.example, result.prediction, ids))

    infer = run.inference(run.config.eval.batch_size, with_losses=True)
    evaluation = score(run.task, records, infer, observe=collect)
    assert evaluation is not None
    if not evaluation.sound:
        raise RunError(f"The model at {run.description} gives NaN or infinity on most images.")
    if results:
        everyones = [row for share in hosts.gather(rows) for row in share]
        hosts.on_primary(lambda: storage.write_output(results, storage.to_json(everyones)))
    console.say(f"{display.class_table(evaluation.values)}\n{display.headline(evaluation.values)}")
    result = {"step": run.step, "split": split, "images": len(records), **evaluation.values}
    if seconds:
        result["latency_ms"] = round(1000 * statistics.median(seconds), 1)
        console.say(f"An image takes {result['latency_ms']} ms on one thread.")
    return result
