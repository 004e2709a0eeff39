"""Scoring a split: each host takes its share of the examples, and the counts are merged."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from evaluators import Evaluator
from input_pipelines.example import Record
from trainers.distributed import hosts
from trainers.distributed.mesh import DeviceMesh
from trainers.experiment import Experiment
from trainers.inference.batching import Inference, InferenceOutput, prefetch_map
from trainers.inference.reading import reader_of
from trainers.state import Weights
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


class Validator:
    def __init__(
        self, task: Task, records: Sequence[Record], mesh: DeviceMesh, pictures: bool = True
    ) -> None:
        self._pictured = _PICTURED if pictures and hosts.is_primary() else 0
        self._task = task
        self._records = records
        self._inference = Inference(task, mesh, task.config.eval.batch_size, with_losses=True)

    def __call__(
        self,
        weights: Weights,
        give_up: Callable[[], bool] = lambda: False,
        observe: Callable[[InferenceOutput], None] = lambda result: None,
    ) -> Evaluation | None:
        """All hosts must call this together. All get None if any gave up."""
        indices = range(jax.process_index(), len(self._records), jax.process_count())
        pictured = evenly_spaced(indices, self._pictured)
        evaluator, losses, shown = self._task.evaluator(), [], []
        extremes: list[InferenceOutput] = []
        examples = prefetch_map(lambda index: self._records[index].load(), indices)
        for index, result in zip(indices, self._inference(weights, examples), strict=True):
            if give_up():
                break
            evaluator.add(index, self._task.truth(result.example), result.prediction)
            observe(result)
            losses.append(result.losses)
            if self._pictured:
                extremes = sorted([*extremes, result], key=lambda x: sum(x.losses.values()))
                del extremes[_EXTREMES:-_EXTREMES]
            if index in pictured:
                shown.append(result)
        (evaluator, losses), *others = hosts.gather((evaluator, losses))
        for other_evaluator, other_losses in others:
            evaluator.merge(other_evaluator)
            losses += other_losses
        if len(losses) < len(self._records):
            return None
        if 2 * sum(np.isfinite(sum(terms.values())) for terms in losses) < len(losses):
            return Evaluation({}, None, sound=False)
        means = {name: float(np.mean([terms[name] for terms in losses])) for name in losses[0]}
        values = evaluator.compute() | {"loss": sum(means.values())}
        values |= {f"loss/{name}": mean for name, mean in means.items()}
        if self._pictured:  # These pictures, and the report's, show what `predict` would.
            self._task.tuned_threshold = values.get("threshold")
        rows = list(map(self._pictures, shown))
        picture = drawing.grid(rows, ("input", "target", "prediction")) if rows else None
        values = {f"val/{name}": value for name, value in values.items()}
        return Evaluation(values, picture, evaluator, extremes)

    def _pictures(self, result: InferenceOutput) -> list[np.ndarray]:
        task, example = self._task, result.example
        predicted = task.draw(example, result.prediction, None)
        return [reader_of(task).picture(example), task.draw_truth(example), predicted]


class Validators:
    """A run's full evaluation, on every level's images, and its fast one, on the levels so far."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._fast = experiment, dict[int, Validator]()
        self.full = Validator(
            experiment.task, self._some(None, experiment.config.eval.max_batches), experiment.mesh
        )

    def fast(self, level: int, weights: Weights, give_up: Callable[[], bool]) -> Evaluation | None:
        experiment = self._experiment
        if level not in self._fast:
            records = self._some(level + 1, experiment.config.eval.fast_batches)
            if not records:
                return Evaluation({}, None)
            self._fast[level] = Validator(
                experiment.task_at(level), records, experiment.mesh, False
            )
        if (found := self._fast[level](weights, give_up)) is None:
            return None
        overall = {key: x for key, x in found.values.items() if key.count("/") == 1}
        values = {key.replace("val/", "fast/"): x for key, x in overall.items()}
        return Evaluation(values, None, sound=found.sound)

    def _some(self, levels: int | None, batches: int | None) -> Sequence[Record]:
        records = [
            x for level in self._experiment.levels[:levels] for x in level.splits.get("val", ())
        ]
        return evenly_spaced(records, batches and batches * self._experiment.config.eval.batch_size)
