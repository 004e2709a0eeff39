"""The training loop."""

import contextlib
import time
from collections.abc import Iterator, Sequence

import jax

from input_pipelines.errors import DataError
from input_pipelines.workers import WorkerError
from trainers import pace as pacing
from trainers.device_loader import DeviceLoader
from trainers.distributed import hosts
from trainers.errors import RunError
from trainers.evaluation import Validators
from trainers.experiment import Experiment
from trainers.programs import Programs
from trainers.reporting import console
from trainers.reporting.callbacks import Callback, period_of
from trainers.reporting.profiler import Profiler
from trainers.reporting.reporter import Details, Reporter
from trainers.reporting.stopwatch import Stopwatch
from trainers.runs import divergence
from trainers.runs.checkpoint_manager import CheckpointManager
from trainers.runs.curriculum import Curriculum
from trainers.runs.folder import RunFolder
from trainers.runs.interrupts import Interrupts, Request
from trainers.runs.intervals import Intervals
from trainers.runs.predictions import StoredPredictions
from trainers.runs.progress import LogWindow, Progress
from trainers.scoring import Evaluation, operating_point
from trainers.state import TrainState, by_name
from trainers.step import Metrics

# However rare the log lines, a run that has gone wrong is noticed within this many steps.
_MAX_UNREAD_STEPS = 100
_TIMED_SECONDS = 3  # Of the first steps, for the forecast.


class Loop:
    def __init__(
        self,
        experiment: Experiment,
        programs: Programs,
        folder: RunFolder,
        state: TrainState,
        progress: Progress,
        interrupts: Interrupts,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        """`state` is made of host arrays."""
        self.state = experiment.mesh.put_state(state)
        self.progress = progress
        self.scores: dict[str, float] = {}  # Of the latest evaluation.
        self.ended_early: str | None = None  # The reason.
        self._experiment, self._config, self._folder = experiment, experiment.config, folder
        self._interrupts, self._callbacks = interrupts, callbacks
        self._spending = Stopwatch(interrupts.started)
        self._earlier_seconds = progress.elapsed  # Those of the jobs before this one.
        epoch = experiment.steps_per_epoch
        periods = [period for callback in callbacks if (period := period_of(callback, epoch))]
        self._intervals = Intervals(experiment.config, epoch, periods)
        self._checkpoints = CheckpointManager(
            folder, experiment.config.checkpoint.keep, _frozen_names(experiment)
        )
        self._profiler = Profiler(folder, experiment.config.log.profile)
        self._validators = Validators(experiment)
        self._curriculum = Curriculum(
            experiment.config, len(experiment.levels), experiment.task.score
        )
        self._batches = DeviceLoader(experiment, programs, state.weights)
        self._programs, self._schedule = programs, experiment.schedule
        # A resumed run refills its feature cache, so its first steps are no guide.
        self._meter = (
            None if progress.step else pacing.PaceMeter(experiment, self._spending.seconds)
        )
        self._reporter: Reporter | None = None
        self._unread: list[Metrics] = []
        self._saved_step = progress.step
        self._rotation_due = True

    def run(self) -> bool:
        """Returns True after the last step, or False after saving on a request to stop."""
        intervals, progress = self._intervals, self.progress
        if progress.step or not self._config.train.minutes:  # Timing the steps has compiled them.
            console.say("Compiling, which can take a minute the first time.")
        with self._services(), self._saving_if_data_fail():
            while True:
                # A save comes before its step's report, so a resumed run begins with that report.
                if self._report_due() and not self._report():
                    break
                if progress.step == intervals.last or self.ended_early:
                    self._finish()
                    return True
                if self._interrupts.stops_at_once():
                    break
                deadline = self._curriculum.deadline(progress)
                self._train(intervals.dispatch_size(progress.step, deadline))
                if intervals.calls_back(progress.step):
                    self._call_back()
                request = self._interrupts.poll(self._next_level_wanted())
                if request == Request.NEXT_LEVEL or progress.step == deadline:
                    self._next_level()
                if request == Request.STOP:
                    break
                if request or intervals.saves(progress.step):
                    self._save()
            self._save(stopping=True)
            return False

    def _train(self, steps: int) -> None:
        progress = self.progress
        self._batches.follow(progress)
        caching = self._experiment.caches_features
        with (
            progress.timing(not caching),
            self._spending(pacing.FEATURES if caching else pacing.DATA),
        ):
            dispatches = self._batches.take(steps)
        with self._spending(pacing.COMPILING):
            programs = list(map(self._programs.train_step, dispatches))
        self._profiler.before(range(progress.step + 1, progress.step + steps + 1), self.state)
        for program, dispatch in zip(programs, dispatches, strict=True):
            numbers = range(progress.step, progress.step + len(dispatch))
            scheduled = list(map(self._schedule, numbers))
            with progress.timing(), self._spending(pacing.TRAINING):
                self.state, metrics = program(self.state, dispatch, scheduled)
                # Staying one dispatch ahead keeps the devices busy, and a stop prompt.
                jax.block_until_ready(self._unread[-1:])
            self._unread += metrics
            progress.step += len(dispatch)
        progress.images_seen += steps * self._config.train.batch_size
        if self._reporter:
            self._reporter.display.advance_to(progress.step)
        if len(self._unread) >= _MAX_UNREAD_STEPS:
            self._read_metrics()
        self._checkpoints.check()
        if self._meter and (reading := self._meter.read(progress.step)):
            self._forecast(*reading)

    def _forecast(self, pace: pacing.Pace, timed_steps: int) -> None:
        """Says how long the run will take, once enough of its steps have been timed."""
        last = self._intervals.last
        if pace.step * timed_steps < _TIMED_SECONDS and timed_steps < last / 40:
            return
        self._meter = None
        seconds = self._timed_progress().elapsed + (last - self.progress.step) * pace.step
        seconds += pacing.seconds_besides_steps(self._experiment, pace)
        console.say(f"This run will take {pacing.in_words(seconds)} in all.")

    def _call_back(self) -> None:
        """It comes before the step's save, so a crash may repeat a call but never loses one."""
        self._read_metrics()
        if self._reporter:
            with self._spending("reporting"):
                self._reporter.call_due(self.progress.step, self._log_values())

    def _log_values(self) -> dict[str, float]:
        train, progress = self._config.train, self._timed_progress()
        values = progress.log_values(train.batch_size, train.loss_scale is not None)
        return {"epoch": round(progress.step / self._experiment.steps_per_epoch, 6), **values}

    def _timed_progress(self) -> Progress:
        """The progress, with its elapsed time brought up to now."""
        self.progress.elapsed = self._earlier_seconds + time.monotonic() - self._interrupts.started
        return self.progress

    def _next_level_wanted(self) -> bool:
        if not (hosts.is_primary() and len(self._experiment.levels) > 1):
            return False
        wanted = self._folder.wants_to_leave(self.progress.level, self.progress.step)
        return wanted and self._curriculum.has_next(self.progress)

    def _next_level(self) -> None:
        progress = self.progress
        if self._curriculum.has_next(progress) and progress.step < self._intervals.last:
            self._interrupts.level_changed()
            progress.level_starts = [*progress.level_starts, progress.step]
            progress.recent_losses = []
            source = self._experiment.levels[progress.level].source
            console.say(f"Level {progress.level + 1} begins after step {progress.step}: {source}.")

    def _read_metrics(self) -> None:
        progress = self.progress
        with progress.timing(), self._spending(pacing.TRAINING):
            fetched, self._unread = jax.device_get(self._unread), []
        for metrics in fetched:
            progress.count(metrics)
            divergence.require_progress(progress, self._config.train.max_nonfinite, at_end=False)
        if progress.step == self._intervals.last:
            divergence.require_progress(progress, self._config.train.max_nonfinite, at_end=True)
        # Older checkpoints go only once the newest has been seen to train on.
        if self._rotation_due and any(metrics.applied for metrics in fetched):
            self._rotation_due = False
            self._checkpoints.rotate()

    def _save(self, stopping: bool = False) -> None:
        self._read_metrics()
        progress = self.progress
        if progress.streak and not stopping and progress.step < self._intervals.last:
            return  # This state may be what makes the updates fail.
        if self._config.checkpoint.enabled and progress.step != self._saved_step:
            with self._spending("saving"):
                arrays, keep = by_name(self._fetched()), self._intervals.keeps(progress.step)
                self._checkpoints.save(arrays, self._timed_progress().to_json(), keep)
                self._saved_step, self._rotation_due = progress.step, True
                if self._reporter:
                    self._reporter.saving(progress.step, self._checkpoints.wait)
        self._interrupts.saved()

    def _fetched(self) -> TrainState:
        """The state as host arrays. Raises if the run has diverged."""
        state = self._experiment.mesh.fetch(self.state)
        divergence.require_sound(
            self._experiment.step.trainable(state.weights.params), self.progress.step
        )
        return state

    def _require_sound(self, evaluation: Evaluation) -> None:
        if not evaluation.sound:
            self._checkpoints.discard(self.progress.step)
            self._checkpoints.wait()
            raise divergence.error(self.progress.step, "most validation losses are not finite")

    def _report_due(self) -> bool:
        unreported = self._unread or self.progress.window.steps
        return bool(unreported) and self._intervals.reports(self.progress.step)

    def _report(self) -> bool:
        """Logs, evaluates if due, and acts on the scores. False if a stop cut that short."""
        self._read_metrics()
        progress, curriculum = self.progress, self._curriculum
        with self._spending("evaluating"):
            if (evaluation := self._evaluate()) is None:
                return False
        scores = evaluation.values
        if ending := curriculum.reason_to_end(progress, scores):
            self._save(stopping=True)
            console.say(ending)
        values = self._log_values() | scores
        if len(self._experiment.levels) > 1:
            values["curriculum/level"] = progress.level + 1
        if self._reporter:
            with self._spending("reporting"):
                self._reporter.report(progress.step, values, evaluation)
        settled = curriculum.settled(progress, scores)
        progress.window, progress.recent_losses = (
            LogWindow(),
            curriculum.losses_with(progress, scores),
        )
        if settled:
            self._next_level()
        self.ended_early = ending
        return True

    def _evaluate(self) -> Evaluation | None:
        """The fast evaluation if it is due, and the full one if it is due or the run is ending."""
        progress, intervals, give_up = self.progress, self._intervals, self._interrupts.stop_wanted
        fast: Evaluation | None = Evaluation({}, None)
        if not intervals.scores(progress.step):
            return fast
        state = self._fetched()
        if intervals.evaluates_fast(progress.step):
            fast = self._validators.fast(progress.level, state.for_inference, give_up)
        if fast is None:
            return None
        self._require_sound(fast)
        if not (
            intervals.evaluates(progress.step)
            or self._curriculum.reason_to_end(progress, fast.values)
        ):
            return fast
        predictions = StoredPredictions()
        if (full := self._validators.full(state.for_inference, give_up, predictions.add)) is None:
            return None
        self._require_sound(full)
        self.scores = full.values
        self._keep_if_best(state, predictions)
        if point := operating_point(full.values):
            self._checkpoints.save_operating_point(progress.step, point)
        return full._replace(values=fast.values | full.values)

    def _finish(self) -> None:
        if not (self._config.checkpoint.enabled or self._config.eval.enabled):
            self._fetched()
        self._checkpoints.rotate()
        if self._reporter:
            self._reporter.animate()

    def _keep_if_best(self, state: TrainState, predictions: StoredPredictions) -> None:
        progress, experiment = self.progress, self._experiment
        key, main = f"val/{experiment.best_score}", f"val/{experiment.task.score}"
        score, best = self.scores.get(key), progress.best
        if score is not None and (best is None or score > best[key]):
            progress.best = {"step": progress.step, key: score, main: self.scores[main]}
            if self._config.checkpoint.enabled:
                self._checkpoints.save_best(by_name(state), self._timed_progress().to_json())
                if predictions and hosts.is_primary():
                    predictions.save(self._folder, state.for_inference)

    @contextlib.contextmanager
    def _saving_if_data_fail(self) -> Iterator[None]:
        """One of several hosts cannot save alone, as the others have gone on to the next step."""
        try:
            yield
        except (DataError, WorkerError) as error:
            saves = jax.process_count() == 1 and self._config.checkpoint.enabled
            if saves:
                self._save(stopping=True)
                self._checkpoints.wait()
            saved = f"Step {self.progress.step} is saved. " if saves and self.progress.step else ""
            remedy = "Restore the file, and the" if isinstance(error, DataError) else "The"
            raise RunError(f"{error} {saved}{remedy} same command resumes.") from error

    @contextlib.contextmanager
    def _services(self) -> Iterator[None]:
        """Starts what runs beside the loop."""
        step = self.progress.step
        with contextlib.ExitStack() as stack:
            if hosts.is_primary():
                details = Details(self._experiment, self._folder, self._spending.seconds)
                stop = self._interrupts.ask_to_stop
                reporter = Reporter(details, self._callbacks, stop, step, self._report_due())
                stack.callback(lambda: reporter.close(hurry=self._interrupts.stop_wanted()))
                self._reporter = reporter
            stack.callback(self._profiler.close)
            stack.callback(self._checkpoints.close)
            stack.callback(self._batches.close)
            yield
            self._checkpoints.wait()


def _frozen_names(experiment: Experiment) -> set[str]:
    """The arrays to store once for all checkpoints: the frozen ones, if they are worth it."""
    params = experiment.state_shapes.weights.params
    frozen = params.keys() - experiment.step.trainable(params).keys()
    worth_it = 4 * sum(params[name].size for name in frozen) > sum(x.size for x in params.values())
    return {f"weights/params/{x}" for x in frozen if worth_it or experiment.caches_features}
