"""Deciding where a run starts, and refusing to resume over what has changed."""

import dataclasses

from input_pipelines.disk import fingerprint
from trainers.config import changes
from trainers.errors import ConfigError
from trainers.plan import Plan
from trainers.reporting import console, metrics_log
from trainers.runs import keeper, storage
from trainers.runs.calendar import Calendar
from trainers.runs.checkpoint import Checkpoint
from trainers.runs.folder import RunFolder, RunRecord
from trainers.runs.progress import Progress, Window


@dataclasses.dataclass(frozen=True)
class Origin:
    """The checkpoint that `--resume_from` names."""

    folder: RunFolder
    checkpoint: Checkpoint

    @classmethod
    def find(cls, path: str) -> "Origin":
        is_run = RunFolder(path).config.exists()
        return cls(*keeper.locate(path, "last" if is_run else None))

    def carry_to(self, folder: RunFolder, data: fingerprint.Fingerprint) -> None:
        """Copies the run as it stood at the checkpoint, after which it resumes like any other."""
        step = self.checkpoint.step
        rows = metrics_log.read(self.folder.metrics)
        metrics_log.rewrite(folder.metrics, [row for row in rows if row["step"] <= step])
        # A score on other images is nothing to beat.
        theirs = (
            storage.read_json(self.folder.fingerprint) if self.folder.fingerprint.exists() else {}
        )
        comparable = dict(theirs.get("val", [])) == dict(data.get("val", []))
        for best in keeper.best_first(self.folder):
            if comparable and best.step <= step and not best.damage():
                best.copy_to(folder.best)
                break
        self.checkpoint.copy_to(folder.checkpoints)


def require_same_data(
    folder: RunFolder, record: RunRecord, plan: Plan, now: fingerprint.Fingerprint
) -> None:
    lines = []
    if record.classes != plan.dataset.classes:
        old, new = ([c.name for c in classes] for classes in (record.classes, plan.dataset.classes))
        lines.append(f"classes: {old} -> {new}")
    if folder.fingerprint.exists():
        lines += fingerprint.changes(storage.read_json(folder.fingerprint), now)
    if lines:
        raise ConfigError(
            f"The data are not those that the run in {folder} began on:\n  "
            + "\n  ".join(lines)
            + "\nRestore them, or start afresh with another --workdir or with --restart. "
            f"To go on with the data as they are, use a new --workdir with --resume_from={folder}."
        )


def announce_changes(saved: RunRecord, plan: Plan, folder: RunFolder | None) -> None:
    """Lists the config's differences. Within one `folder`, those that alter the run are refused."""
    values = plan.settings.values
    if folder is not None:
        changes.require_harmless(saved.values, values, str(folder))
    for line in changes.differences(saved.values, values).values():
        console.say(f"Changed: {line}")
    if values["train.steps"] > max(values["schedule.steps"], saved.values["train.steps"]):
        console.say(
            f"The schedule still ends at step {values['schedule.steps']}, and later steps keep its "
            f"course. To stretch it, add --config.schedule.steps={values['train.steps']}."
        )


def latest(folder: RunFolder) -> Checkpoint | None:
    """The checkpoint to resume from, if there is one."""
    return keeper.recover(Checkpoint.all_in(folder.checkpoints)) or keeper.recover_best(folder)


def progress_of(folder: RunFolder, calendar: Calendar) -> Progress:
    checkpoint, best = latest(folder), keeper.recover_best(folder)
    progress = Progress.from_json(checkpoint.progress()) if checkpoint else Progress()
    # The best is saved after its step's ordinary checkpoint, so only it knows its own score.
    progress.best = best.progress()["best"] if best else None
    # An evaluation is repeated even if it was logged, since what follows from it is saved later.
    logged = any(row["step"] == progress.step for row in metrics_log.read(folder.metrics))
    if logged and not calendar.scores(progress.step):
        progress.window = Window()
    return progress
