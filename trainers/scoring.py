"""Scoring a split: each host takes its share of the examples, and the counts are merged."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from evaluators import Evaluator
from input_pipelines.example import Record
from trainers.distributed import hosts
from trainers.inference.reading import reader_of
from trainers.inference.trained_model import Infer, InferenceOutput, prefetch_map
from trainers.task import Task
from trainers.visualization import drawing

T = TypeVar("T")
_PICTURED, _EXTREMES = 4, 3


class Evaluation(NamedTuple):
    values: dict[str, float]  # Under their names in `metrics.jsonl`.
    picture: np.ndarray | None  # Input, target and prediction of a few examples.
    evaluator: Evaluator | None = None
    # The examples with the lowest and the highest losses, in rising order.
    extremes: Sequence[InferenceOutput] = ()
    sound: bool = True  # Whether the losses of most examples are finite.


def operating_point(values: Mapping[str, float]) -> dict[str, float]:
    """The threshold of the best F1 and the scores there, if a row of `metrics.jsonl` has one."""
    names = ("threshold", "precision", "recall", "f1")
    found = {name: values[f"val/{name}"] for name in names if f"val/{name}" in values}
    return found if "threshold" in found else {}


def evenly_spaced(records: Sequence[T], count: int | None) -> Sequence[T]:
    """The same few from all over the split each time, or all of it if `count` is None."""
    if count is None or count >= len(records):
        return records
    return [records[index * len(records) // count] for index in range(count)]


def score(
    task: Task,
    records: Sequence[Record],
    infer: Infer,
    pictures: bool = False,
    give_up: Callable[[], bool] = lambda: False,
    observe: Callable[[InferenceOutput], None] = lambda result: None,
) -> Evaluation | None:
    """All hosts must call this together. All get None if any gave up."""
    indices = range(hosts.index(), len(records), hosts.count())
    pictured = evenly_spaced(indices, _PICTURED) if pictures and hosts.is_primary() else ()
    evaluator, losses, shown = task.evaluator(), [], []
    extremes: list[InferenceOutput] = []
    examples = prefetch_map(lambda index: records[index].load(), indices)
    for index, result in zip(indices, infer(examples), strict=True):
        if give_up():
            break
        evaluator.add(index, task.truth(result.example), result.prediction)
        observe(result)
        losses.append(result.losses)
        if pictured:
            extremes = sorted([*extremes, result], key=lambda x: sum(x.losses.values()))
            del extremes[_EXTREMES:-_EXTREMES]
        if index in pictured:
            shown.append(result)
    (evaluator, losses), *others = hosts.gather((evaluator, losses))
    for other_evaluator, other_losses in others:
        evaluator.merge(other_evaluator)
        losses += other_losses
    if len(losses) < len(records):
        return None
    if 2 * sum(np.isfinite(sum(terms.values())) for terms in losses) < len(losses):
        return Evaluation({}, None, sound=False)
    means = {name: float(np.mean([terms[name] for terms in losses])) for name in losses[0]}
    values = evaluator.compute() | ({"loss": sum(means.values())} if means else {})
    values |= {f"loss/{name}": mean for name, mean in means.items()}
    if pictured:  # These pictures, and the report's, show what `predict` would.
        task.tuned_threshold = values.get("threshold")
    rows = [_pictures(task, result) for result in shown]
    picture = drawing.grid(rows, ("input", "target", "prediction")) if rows else None
    values = {f"val/{name}": value for name, value in values.items()}
    return Evaluation(values, picture, evaluator, extremes)


def _pictures(task: Task, result: InferenceOutput) -> list[np.ndarray]:
    example = result.example
    predicted = task.draw(example, result.prediction, None)
    return [reader_of(task).picture(example), task.draw_truth(example), predicted]
