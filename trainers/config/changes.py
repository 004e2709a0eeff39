"""Which changes of config a run can be resumed over."""

from collections.abc import Collection

from trainers.config.config import RECIPE, Config
from trainers.config.values import canonical
from trainers.errors import ConfigError


def differences(config: Config) -> dict[str, str]:
    """A line for each key whose value is not the saved run's."""
    return {
        name: f"{name}: {saved!r} -> {config[name]!r}"
        for name, saved in sorted(config.saved.items())
        if saved != config[name] and not config.declared[name].unmet(config)
    }


def outdated(config: Config) -> list[str]:
    """A line for each key that keeps the saved run's value, although its recipe has another."""
    timed = ("schedule.", "eval.at_", "train.batch_size")  # These are saved as converted.
    return [
        f"{name}={config[name]!r}, where the recipe now has {value!r}"
        for name, value in config.recipe_values.items()
        if name in config.kept and config.sources[name] == RECIPE and not name.startswith(timed)
        if not callable(value) and canonical(value) != config[name]
    ]


def require_resumable(config: Config, stretched: Collection[str], workdir: str) -> None:
    """`stretched` are the keys that differ only because `schedule.steps` does."""

    def allowed(name: str) -> bool:
        rule = config.declared[name].resume
        return rule(config.saved, config) if callable(rule) else rule

    changes = differences(config)
    if refused := [x for key, x in changes.items() if not (key in stretched or allowed(key))]:
        raise ConfigError(
            f"The run in {workdir} cannot be resumed with these changes:\n  "
            + "\n  ".join(refused)
            + "\nUndo them, or start afresh with another --workdir or --restart. To go on from "
            "this run with them, use a new --workdir and --resume_from or --config.model.init_from."
        )
