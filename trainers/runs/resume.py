"""Deciding where a run starts, and refusing to resume over what has changed."""

import dataclasses
from collections.abc import Sequence

from input_pipelines.dataset import Dataset
from input_pipelines.disk import fingerprint
from trainers.config import changes
from trainers.config.files import ConfigFile
from trainers.errors import ConfigError
from trainers.experiment import Experiment
from trainers.reporting import console, metrics_log
from trainers.runs import checkpoint_manager
from trainers.runs.checkpoint import Checkpoint
from trainers.runs.folder import RunFolder, RunRecord
from trainers.runs.intervals import Intervals
from trainers.runs.progress import LogWindow, Progress


@dataclasses.dataclass(frozen=True)
class Origin:
    """The checkpoint that `--resume_from` names."""

    folder: RunFolder
    checkpoint: Checkpoint

    @classmethod
    def find(cls, path: str) -> "Origin":
        is_run = RunFolder(path).config.exists()
        return cls(*checkpoint_manager.locate(path, "last" if is_run else None))

    def carry_to(self, folder: RunFolder, levels: Sequence[Dataset]) -> None:
        """Copies the run as it stood at the checkpoint, after which it resumes like any other."""
        step = self.checkpoint.step
        rows = metrics_log.read(self.folder.metrics)
        metrics_log.rewrite(folder.metrics, [row for row in rows if row["step"] <= step])
        # A score on other images is nothing to beat.
        theirs = fingerprint.upgraded(self.folder.read_fingerprint(), levels)
        comparable = dict(theirs.get("val", [])) == dict(fingerprint.take(levels).get("val", []))
        for best in checkpoint_manager.best_first(self.folder):
            if comparable and best.step <= step and not best.damage():
                best.copy_to(folder.best)
                break
        self.checkpoint.copy_to(folder.checkpoints)


def file_of(workdir: str) -> ConfigFile:
    """The config of the run in `workdir`."""
    if (record := RunFolder(workdir).record()) is None:
        raise ConfigError(f"{workdir} holds no run to resume. Give a data folder or a --config.")
    is_the_machines = record.about["sources"].get("data.workers") != "user"
    return ConfigFile.of_run(record.values | ({"data.workers": None} if is_the_machines else {}))


def require_same_data(
    folder: RunFolder, record: RunRecord, experiment: Experiment, now: fingerprint.Fingerprint
) -> None:
    lines = []
    if record.classes != experiment.dataset.classes:
        old, new = (
            [c.name for c in classes] for classes in (record.classes, experiment.dataset.classes)
        )
        lines.append(f"classes: {old} -> {new}")
    if saved := folder.read_fingerprint():
        lines += fingerprint.changes(fingerprint.upgraded(saved, experiment.levels), now)
    if lines:
        raise ConfigError(
            f"The data are not those that the run in {folder} began on:\n  "
            + "\n  ".join(lines)
            + "\nRestore them, or train anew on these with --restart, which keeps the old run in a "
            "subfolder, or with another --workdir. To go on from its last step with the data as "
            f"they are, use a new --workdir with --resume_from={folder}."
        )


def announce_changes(experiment: Experiment, folder: RunFolder | None) -> None:
    """Lists the config's differences. Within one `folder`, those that alter the run are refused."""
    values, saved = experiment.config, experiment.config.saved
    if folder is not None:
        changes.require_resumable(experiment.config, experiment.stretched, str(folder))
    for line in changes.differences(experiment.config).values():
        console.say(f"Changed: {line}")
    for line in changes.outdated(experiment.config):
        console.say(f"The run keeps {line}.")
    restarts = values["schedule.restarts"]
    if restarts and restarts != saved["schedule.restarts"]:
        console.say(f"From step {restarts[-1]}, the rate decays anew from half of its peak.")
    elif values["train.steps"] > max(values["schedule.steps"], saved["train.steps"]):
        console.say(
            f"The schedule still ends at step {values['schedule.steps']}, and later steps keep its "
            f"course. To stretch it, add --config.schedule.steps={values['train.steps']}."
        )


def latest(folder: RunFolder) -> Checkpoint | None:
    """The checkpoint to resume from, if there is one."""
    return checkpoint_manager.recover(
        Checkpoint.all_in(folder.checkpoints)
    ) or checkpoint_manager.recover_best(folder)


def progress_of(folder: RunFolder, intervals: Intervals) -> Progress:
    checkpoint, best = latest(folder), checkpoint_manager.recover_best(folder)
    progress = Progress.from_json(checkpoint.progress()) if checkpoint else Progress()
    # The best is saved after its step's ordinary checkpoint, so only it knows its own score.
    progress.best = best.progress()["best"] if best else None
    logged = [row for row in metrics_log.read(folder.metrics) if row["step"] == progress.step]
    if logged:  # A step's line is written after its checkpoint, so it has the later time.
        progress.elapsed = max(progress.elapsed, logged[-1].get("time/elapsed_s", 0.0))
    # An evaluation is repeated even if it was logged, since what follows from it is saved later.
    if logged and not intervals.scores(progress.step):
        progress.window = LogWindow()
    return progress
