"""The evaluations during a run."""

import functools
from collections.abc import Callable, Sequence

from input_pipelines.example import Record
from trainers.distributed.mesh import DeviceMesh
from trainers.experiment import Experiment
from trainers.inference.batching import Inference
from trainers.inference.trained_model import InferenceOutput
from trainers.scoring import Evaluation, evenly_spaced, score
from trainers.state import Weights
from trainers.task import Task


class Validator:
    def __init__(
        self, task: Task, records: Sequence[Record], mesh: DeviceMesh, pictures: bool = True
    ) -> None:
        self._pictures = pictures
        self._task = task
        self._records = records
        self._inference = Inference(task, mesh, task.config.eval.batch_size, with_losses=True)

    def __call__(
        self,
        weights: Weights,
        give_up: Callable[[], bool] = lambda: False,
        observe: Callable[[InferenceOutput], None] = lambda result: None,
    ) -> Evaluation | None:
        infer = functools.partial(self._inference, weights)
        return score(self._task, self._records, infer, self._pictures, give_up, observe)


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
