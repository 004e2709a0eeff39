"""The training loop."""

import collections
import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import jax

from input_pipelines import loader
from trainers import hosts
from trainers.errors import RunError
from trainers.evaluation import Validator, at_most
from trainers.plan import Plan
from trainers.reporting.profiler import Profiler
from trainers.reporting.reporter import Reporter
from trainers.runs.calendar import Calendar
from trainers.runs.folder import RunFolder
from trainers.runs.interrupts import Interrupts, Request
from trainers.runs.keeper import Keeper
from trainers.runs.progress import Progress, Window
from trainers.state import TrainState, by_name
from trainers.step import Metrics
from trainers.tasks.base import Batch

_BATCHES_ON_DEVICE = 2
# However rare the log lines, a run that has gone wrong is noticed within this many steps.
_MAX_UNREAD_STEPS = 100


class Loop:
    def __init__(
        self,
        plan: Plan,
        folder: RunFolder,
        state: TrainState,
        progress: Progress,
        interrupts: Interrupts,
    ) -> None:
        """`state` is made of host arrays."""
        self.state = plan.layout.put_state(state)
        self.progress = progress
        self.scores: dict[str, float] = {}  # Of the latest evaluation.
        self._plan, self._config, self._folder = plan, plan.config, folder
        self._interrupts = interrupts
        self._calendar = Calendar(plan.config)
        self._keeper = Keeper(folder, plan.config.checkpoint.keep)
        self._profiler = Profiler(folder, plan.config.log.profile)
        cap = plan.config.eval.max_batches
        scored = at_most(
            plan.dataset.splits.get("val", ()), cap and cap * plan.config.eval.batch_size
        )
        self._validator = Validator(plan.task, scored, plan.layout)
        self._reporter: Reporter | None = None
        self._programs: dict[Any, Any] = {}
        self._unread: list[Metrics] = []
        self._saved_step = progress.step
        self._rotation_due = True

    def run(self) -> bool:
        """Returns True after the last step, or False after saving on a request to stop."""
        calendar, progress = self._calendar, self.progress
        with self._services() as batches:
            while True:
                # A save comes before its step's report, so a resumed run begins with that report.
                if self._report_due() and not self._report():
                    break
                if progress.step == calendar.last:
                    self._keeper.rotate()
                    return True
                self._train(batches, calendar.dispatch_size(progress.step))
                request = self._interrupts.poll()
                if request == Request.STOP:
                    break
                if request == Request.SAVE or calendar.saves(progress.step):
                    self._save()
            self._save(stopping=True)
            return False

    def _train(self, batches: Iterator[Batch], steps: int) -> None:
        progress = self.progress
        with progress.timing(waiting_for_data=True):
            inputs = list(itertools.islice(batches, steps))
        alike = len(set(map(_shapes, inputs))) == 1
        dispatches = [inputs] if alike else [[batch] for batch in inputs]
        programs = list(map(self._program, dispatches))
        self._profiler.before(range(progress.step + 1, progress.step + steps + 1), self.state)
        for program, dispatch in zip(programs, dispatches, strict=True):
            with progress.timing():
                self.state, metrics = program(self.state, dispatch)
                # Staying one dispatch ahead keeps the devices busy, and a stop prompt.
                jax.block_until_ready(self._unread[-1:])
            self._unread += metrics
        progress.step += steps
        progress.images_seen += steps * self._config.train.batch_size
        if self._reporter:
            self._reporter.display.advance_to(progress.step)
        if len(self._unread) >= _MAX_UNREAD_STEPS:
            self._read_metrics()
        self._keeper.check()

    def _program(self, batches: list[Batch]) -> Any:
        """Compiled once for each size bucket."""
        if (key := (len(batches), _shapes(batches[0]))) not in self._programs:
            self._programs[key] = self._plan.lower(batches).compile()
        return self._programs[key]

    def _read_metrics(self) -> None:
        progress = self.progress
        with progress.timing():
            fetched, self._unread = jax.device_get(self._unread), []
        for metrics in fetched:
            progress.count(metrics)
            if progress.streak >= self._config.train.max_nonfinite:
                raise RunError(
                    f"{progress.streak} updates in a row were skipped by step {progress.step}, as "
                    f"{progress.culprit} was not finite. The checkpoints are older. Check "
                    "the labels, or try a lower optimizer.learning_rate or another train.precision."
                )
        # Older checkpoints go only once the newest has been seen to train on.
        if self._rotation_due and any(metrics.applied for metrics in fetched):
            self._rotation_due = False
            self._keeper.rotate()

    def _save(self, stopping: bool = False) -> None:
        self._read_metrics()
        progress = self.progress
        if progress.streak and not stopping and progress.step < self._calendar.last:
            return  # This state may be what makes the updates fail.
        if self._config.checkpoint.enabled and progress.step != self._saved_step:
            self._keeper.save(by_name(self._plan.layout.fetch(self.state)), progress.to_json())
            self._saved_step, self._rotation_due = progress.step, True
        self._interrupts.saved()

    def _report_due(self) -> bool:
        unreported = self._unread or self.progress.window.steps
        return bool(unreported) and self._calendar.reports(self.progress.step)

    def _report(self) -> bool:
        """Logs, and evaluates if that is due. False if a stop cut the evaluation short."""
        self._read_metrics()
        progress, train, picture = self.progress, self._config.train, None
        values = progress.log_values(train.batch_size, train.loss_scale is not None)
        if self._calendar.evaluates(progress.step):
            state = self._plan.layout.fetch(self.state)
            evaluation = self._validator(state.for_inference, self._interrupts.stop_wanted)
            if evaluation is None:
                return False
            self.scores, picture = evaluation
            values |= self.scores
            self._keep_if_best(state)
        if self._reporter:
            self._reporter.report(progress.step, values, picture)
        progress.window = Window()
        return True

    def _keep_if_best(self, state: TrainState) -> None:
        progress, key = self.progress, f"val/{self._plan.task.score}"
        score, best = self.scores.get(key), progress.best
        if score is not None and (best is None or score > best[key]):
            progress.best = {"step": progress.step, key: score}
            if self._config.checkpoint.enabled:
                self._keeper.save_best(by_name(state), progress.to_json())

    @contextlib.contextmanager
    def _services(self) -> Iterator[Iterator[Batch]]:
        """Starts what runs beside the loop, and yields the batches, already on the devices."""
        step, plan = self.progress.step, self._plan
        with contextlib.ExitStack() as stack:
            if hosts.is_primary():
                reporter = Reporter(self._folder, self._config, step, self._report_due())
                stack.callback(lambda: reporter.close(hurry=self._interrupts.stop_wanted()))
                self._reporter = reporter
            stack.callback(self._profiler.close)
            stack.callback(self._keeper.close)
            steps = range(step, self._calendar.last)
            batches = stack.enter_context(
                loader.batches(plan.stream, steps, self._config.data.workers)
            )
            yield _prefetched(map(plan.layout.put_batch, batches))
            self._keeper.wait()


def _shapes(batch: Batch) -> tuple[tuple[int, ...], ...]:
    return tuple(values.shape for values in batch.values())


def _prefetched(batches: Iterator[Batch]) -> Iterator[Batch]:
    queue = collections.deque(itertools.islice(batches, _BATCHES_ON_DEVICE - 1))
    while queue:
        queue.extend(itertools.islice(batches, 1))
        yield queue.popleft()
