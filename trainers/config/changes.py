"""Which changes of config a run can be resumed over."""

from collections.abc import Collection

from trainers.config.settings import Settings
from trainers.errors import ConfigError


def differences(settings: Settings) -> dict[str, str]:
    """A line for each key whose value is not the saved run's."""
    saved, now = settings.saved, settings.values
    keys = sorted(saved.keys() & now.keys())
    return {key: f"{key}: {saved[key]!r} -> {now[key]!r}" for key in keys if saved[key] != now[key]}


def require_resumable(settings: Settings, stretched: Collection[str], workdir: str) -> None:
    """`stretched` are the keys that differ only because `schedule.steps` does."""

    def allowed(name: str) -> bool:
        rule = settings.keys[name].resume
        return rule(settings.saved, settings.values) if callable(rule) else rule

    changes = differences(settings)
    if refused := [x for key, x in changes.items() if not (key in stretched or allowed(key))]:
        raise ConfigError(
            f"The run in {workdir} cannot be resumed with these changes:\n  "
            + "\n  ".join(refused)
            + "\nUndo them, or start afresh with another --workdir or --restart. To go on from "
            "this run with them, use a new --workdir and --resume_from or --config.model.init_from."
        )
