"""A training job from start to end: check, claim the folder, restore, loop, summarise."""

import contextlib
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from trainers import memory_advice
from trainers.config.config import Config
from trainers.config.files import ConfigFile
from trainers.config.loading import read_config
from trainers.config.values import Values, data_paths
from trainers.distributed import backend, hosts
from trainers.errors import ConfigError, Interrupted, RunError
from trainers.reporting import console
from trainers.reporting.callbacks import Callback
from trainers.run_setup import ChooseNetwork, RunSetup
from trainers.runs.folder import RunFolder
from trainers.runs.interrupts import Interrupts
from trainers.runs.storage import WriteError


def _no_latency(config: Config, levels: object) -> Values:
    raise ConfigError("train.latency_ms is for the command `train`.")


def run_training(
    file: ConfigFile,
    overrides: Values,
    workdir: str | None = None,
    restart: bool = False,
    resume_from: str | None = None,
    cluster: hosts.Cluster | None = None,
    callbacks: Sequence[Callback] = (),
    started: float | None = None,
    choose_network: ChooseNetwork = _no_latency,
) -> dict[str, Any]:
    """Trains or resumes, and returns the summary. Raises `Interrupted` after saving on request.

    `started` is when the job began, by `time.monotonic`, if that was before this call.
    """
    started = started or time.monotonic()
    config = read_config(file, overrides)
    backend.prepare(config)
    (cluster or hosts.Cluster()).join()
    folder = RunFolder(workdir or default_workdir(file, config))
    with contextlib.ExitStack() as stack:
        stack.callback(folder.lock.release)
        hosts.on_primary(folder.claim)
        console.say(f"Reading {' and '.join(data_paths(config)) or 'generated data'}.")
        setup = RunSetup(file, config, folder, restart, resume_from, started, choose_network)
        if summary := setup.earlier_summary():
            advice = "To go on, raise --config.train.steps."
            if reason := summary["ended_early"]:
                advice = f"{reason} To go on, start a run with --config.model.init_from={folder}."
            console.say(f"The run in {folder} is finished. {advice}")
            return summary | {"workdir": str(folder), "finished": True}
        save_minutes = config.checkpoint.every_minutes
        interrupts = Interrupts(
            setup.experiment.mesh, config.train.max_minutes, save_minutes, started
        )
        stack.enter_context(_advice_on_writing())
        stack.enter_context(memory_advice.advising(setup.memory_remedies))
        stack.enter_context(interrupts.listening())
        loop = setup.prepare(interrupts, callbacks)
        finished = loop.run()
        # Also, no host may leave, and take the others along, while one still writes.
        if any(hosts.gather(interrupts.asked)) and not finished:
            console.say(f"Stopped at step {loop.progress.step} by a callback.")
            if not config.checkpoint.enabled:
                console.warn("Nothing is saved, as checkpoint.enabled is False.")
            so_far = {"step": loop.progress.step, **loop.scores, "best": loop.progress.best}
            return so_far | {"workdir": str(folder), "finished": False}
        if not finished:
            stop = f"Stopped at step {loop.progress.step} by {interrupts.reason}."
            if not config.checkpoint.enabled:
                raise RunError(f"{stop} Nothing is saved, as checkpoint.enabled is False.")
            command = "command without --restart" if restart else "command"
            raise Interrupted(f"{stop} Saved; the same {command} resumes.")
        summary = setup.summarise(loop, time.monotonic() - started)
        return summary | {"workdir": str(folder), "finished": True}


def default_workdir(file: ConfigFile, config: Config) -> str:
    paths = data_paths(config) or ("scenes",)
    data = "-".join(path.partition("://")[2] or Path(path).name for path in paths)
    return "runs/" + re.sub(r"[^\w.-]+", "_", f"{file.name}-{data}")


@contextlib.contextmanager
def _advice_on_writing() -> Iterator[None]:
    try:
        yield
    except WriteError as error:
        advice = "Earlier checkpoints are whole. Fix that, and the same command resumes."
        raise RunError(f"{error} {advice}") from error
