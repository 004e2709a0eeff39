"""Setting a run up in its folder: what it starts from, and the records that it leaves there."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from input_pipelines.dataset import Dataset
from input_pipelines.disk import fingerprint
from input_pipelines.splitting.history import SeenImages
from trainers import distillation, memory_advice
from trainers.config import changes
from trainers.config.config import Config
from trainers.config.files import ConfigFile
from trainers.config.values import Values
from trainers.data_splits import History
from trainers.distributed import hosts
from trainers.errors import ConfigError
from trainers.experiment import Experiment
from trainers.initialization import fresh_state, inherit_network, restored_state
from trainers.loop import Loop
from trainers.optim.loss_scale import LossScale
from trainers.programs import Programs
from trainers.reporting import console, display, metrics_log, overview
from trainers.reporting.callbacks import Callback
from trainers.runs import provenance, resume, storage, weights_file
from trainers.runs.folder import RunFolder, RunRecord
from trainers.runs.interrupts import Interrupts
from trainers.runs.intervals import Intervals
from trainers.runs.teacher_labels import TeacherLabels
from trainers.scoring import operating_point
from trainers.time_budget import TimeBudget

#: For `train.latency_ms`: the values that it leads to, from an unresolved config and its data.
ChooseNetwork = Callable[[Config, Sequence[Dataset]], Values]


class RunSetup:
    """Nothing in the run folder changes until `prepare`, so a refusal leaves it as it was."""

    def __init__(
        self,
        file: ConfigFile,
        config: Config,
        folder: RunFolder,
        restart: bool,
        resume_from: str | None,
        started: float,
        choose_network: ChooseNetwork,
    ) -> None:
        """`started` is when the job began, by `time.monotonic`."""
        self._file, self._folder = file, folder
        existing = hosts.on_primary(folder.record)
        self._set_aside = restart and existing is not None
        # A run that never got to save or log, for lack of memory say, has nothing to protect.
        begun = hosts.on_primary(folder.has_results)
        self._own = existing if begun and not restart else None
        self._resume_from = str(storage.absolute(resume_from)) if resume_from else None
        self._origin = self._find_origin()
        saved = self._own or (self._origin and self._origin.folder.record())
        if saved:
            config.resume(saved.values, saved.about["sources"])
        else:
            inherit_network(config)
        self._saved = saved
        self._history = hosts.on_primary(lambda: self._read_history(config))
        stored = hosts.on_primary(lambda: self._stored_teacher_labels(config))
        levels, self._teacher_labels = distillation.training_data(config, self._history, stored)
        if config["train.latency_ms"] and config["data.path"] and not saved:
            config.adopt_measured(hosts.on_primary(lambda: choose_network(config, levels)))
        self._budget = (
            TimeBudget(config, started) if config["train.minutes"] and not saved else None
        )
        for name in ("train.minutes", "train.latency_ms"):
            if self._origin and config.is_changed(name):
                raise ConfigError(f"{name} is for a new run, and not for --resume_from.")
        self.experiment = Experiment.make(config, levels)
        self._fingerprint = hosts.on_primary(lambda: fingerprint.take(self.experiment.levels))
        if saved:
            resume.announce_changes(self.experiment, folder if self._own else None)
        if self._own:
            resume.require_same_data(folder, self._own, self.experiment, self._fingerprint)

    def _stored_teacher_labels(self, config: Config) -> TeacherLabels | None:
        """Those of the run that goes on. `--resume_from` asks the teacher anew, if it is there."""
        if not self._origin:
            return TeacherLabels.load(self._folder) if self._own else None
        teacher = config["distill.teacher"]
        is_gone = teacher and not storage.absolute(teacher).exists()
        if is_gone and not config.is_changed("distill.teacher"):
            return TeacherLabels.load(self._origin.folder)
        return None

    def _read_history(self, config: Config) -> History:
        if self._own and not self._origin:
            return History(split=self._folder.read_fingerprint())
        if self._origin:
            fixed = (
                k for k, key in config.declared.items() if k.startswith("data.") and not key.resume
            )
            alike = all(config[name] in (None, config.saved.get(name)) for name in fixed)
            split = self._origin.folder.read_fingerprint()
            # With this entry, images that the origin lacks count as new, and not as left out.
            split.setdefault(fingerprint.LEFT_OUT, [])
            return History(split if alike else None, self._origin.folder.seen_images())
        if source := config["model.init_from"]:
            folder, _, model = weights_file.locate_model(source)
            return History(seen=weights_file.seen_by(folder, model))
        return History()

    def _find_origin(self) -> resume.Origin | None:
        if self._own is not None:
            first = self._own.about.get("resumed_from")
            if self._resume_from not in (None, first):
                raise ConfigError(
                    f"{self._folder} holds a run already. --resume_from needs a new --workdir."
                )
            self._resume_from = first
            if hosts.on_primary(lambda: resume.latest(self._folder) if first else None):
                return None
        if self._resume_from is None:
            return None
        origin = resume.Origin.find(self._resume_from)
        if origin.folder.path == self._folder.path:
            raise ConfigError("--resume_from needs another --workdir than the checkpoint's own.")
        return origin

    def earlier_summary(self) -> dict[str, Any] | None:
        if self._own is None or not self._folder.summary.exists():
            return None
        summary = storage.read_json(self._folder.summary)
        finished = summary["step"] == self.experiment.config.train.steps or summary["ended_early"]
        return summary if finished else None

    def prepare(self, interrupts: Interrupts, callbacks: Sequence[Callback] = ()) -> Loop:
        experiment, folder = self.experiment, self._folder
        programs, state = Programs(experiment), None
        if self._budget:
            programs.start_early()
            state = fresh_state(experiment)
            self._budget.fit(experiment, programs, state)
        console.say(overview.introduction(experiment))
        checkpoint = self._origin.checkpoint if self._origin else None
        if self._own and not checkpoint:
            checkpoint = hosts.on_primary(lambda: resume.latest(folder))
            if not checkpoint and folder.summary.exists():
                raise ConfigError(
                    f"The run in {folder} has no checkpoint to go on from. Pass --restart."
                )
        step = checkpoint.step if checkpoint else 0
        if step > experiment.config.train.steps:
            raise ConfigError(
                f"train.steps={experiment.config.train.steps} is behind the saved step {step}."
            )
        if step < experiment.config.train.steps:
            programs.start_early()
        if state is None:
            state = (
                restored_state(experiment, checkpoint) if checkpoint else fresh_state(experiment)
            )
        config = experiment.config
        if self._saved and self._saved.values["train.loss_scale"] != config.train.loss_scale:
            state = state._replace(
                loss_scale=jax.device_get(LossScale.create(config.train.loss_scale))
            )
        hosts.on_primary(lambda: self._write_folder(step))
        intervals = Intervals(config, experiment.steps_per_epoch)
        progress = hosts.on_primary(lambda: resume.progress_of(folder, intervals))
        console.say(
            f"Resuming {folder} from step {step}." if checkpoint else f"Training in {folder}."
        )
        return Loop(experiment, programs, folder, state, progress, interrupts, callbacks)

    def memory_remedies(self) -> str:
        return memory_advice.for_training(self.experiment, self._folder.has_results())

    def _write_folder(self, step: int) -> None:
        experiment, folder = self.experiment, self._folder
        if self._set_aside:
            console.say(f"The old run is now in {folder.set_aside()}.")
        folder.create()
        derived = experiment.config.derived.union(self._own.about["derived"] if self._own else ())
        about: dict[str, Any] = {"derived": sorted(derived), "sources": experiment.config.sources}
        if self._own:
            earlier = self._own.about.get("changed", ())
            about["changed"] = sorted({*earlier, *changes.differences(experiment.config)})
        about |= {"resumed_from": self._resume_from, **provenance.environment()}
        folder.write_record(RunRecord(dict(experiment.config), experiment.dataset.classes, about))
        for outdated in (folder.summary, folder.onnx, folder.onnx_contract):
            outdated.unlink(missing_ok=True)
        if self._teacher_labels:
            self._teacher_labels.save(folder)
        if not (self._own and folder.seen.exists()):
            seen = SeenImages.of(experiment.levels)
            if self._teacher_labels and self._teacher_labels.seen:
                seen = seen.after(self._teacher_labels.seen)
            folder.write_seen_images(seen.after(self._history.seen or SeenImages()))
        storage.write_json(folder.fingerprint, self._fingerprint, indent=None)
        storage.write(folder.parameters, overview.parameter_table(experiment))
        task = experiment.task
        parts = task, task.model, getattr(task.model, "backbone", task)
        provenance.copy_source(folder, step, self._file.path, *map(type, parts))
        if experiment.config.log.graph:
            storage.write(folder.graph, experiment.lower().as_text())
        if self._origin:
            self._origin.carry_to(folder, experiment.levels)

    def _operating_point(self, loop: Loop) -> dict[str, float]:
        """That of the best checkpoint, which is the one that `predict` takes."""
        step = loop.progress.best and loop.progress.best["step"]
        rows = hosts.on_primary(lambda: metrics_log.read(self._folder.metrics))
        return next((operating_point(row) for row in rows if row["step"] == step), {})

    def summarise(self, loop: Loop, seconds: float) -> dict[str, Any]:
        progress, took = loop.progress, console.duration(seconds)
        summary = {
            "step": progress.step,
            **loop.scores,
            "best": progress.best,
            **self._operating_point(loop),
            "images_seen": progress.images_seen,
            "skipped": progress.skipped,
            "ended_early": loop.ended_early,
            "level_starts": progress.level_starts,
            "params_sha256": self.experiment.mesh.fetch(loop.state.weights).sha256(),
        }
        hosts.on_primary(lambda: storage.write_json(self._folder.summary, summary))
        if progress.level + 1 < len(self.experiment.levels):
            console.warn(
                f"The run ended in level {progress.level + 1} of {len(self.experiment.levels)}, "
                "and never trained on the rest. Raise train.steps, or lower curriculum.steps."
            )
        if table := display.class_table(loop.scores):
            console.say(table)
        console.say(f"Finished after {progress.images_seen:,} samples. This job took {took}.")
        if progress.best:
            key = f"val/{self.experiment.best_score}"
            console.say(
                f"The best {key} was {progress.best[key]:.4f}, at step {progress.best['step']}."
            )
            if "threshold" in summary:
                console.say(
                    "Its best F1 is at a confidence of {threshold:.3f}, with precision "
                    "{precision:.3f} and recall {recall:.3f}.".format(**summary)
                )
            shown = "report.html" if self.experiment.config.log.report else "pictures"
            console.say(f"To see the predictions, open {self._folder}/{shown}.")
            if self.experiment.config.checkpoint.enabled:
                console.say(f"`predict`, `eval` and `export` take --workdir={self._folder}.")
        return summary
