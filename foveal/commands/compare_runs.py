"""The `compare` command."""

import json
from collections.abc import Sequence
from typing import Any

from foveal.reporting import plots
from trainers.errors import ConfigError
from trainers.reporting import console, display, metrics_log
from trainers.runs import storage
from trainers.runs.folder import RunFolder

_DEFAULT_PLOT = "runs/compare.png"
_SCORES_SHOWN = 5


def compare(workdirs: Sequence[str], output: str | None = None) -> dict[str, Any]:
    """Each run's latest scores, and the config keys in which the runs differ."""
    configs, logs = {}, {}
    for workdir in workdirs:
        if (record := (folder := RunFolder(workdir)).record()) is None:
            raise ConfigError(f"{workdir} is not a run folder: it has no config.json.")
        configs[workdir], logs[workdir] = record.values, metrics_log.read(folder.metrics)
    if len(configs) < 2:
        raise ConfigError("Name two or more run folders to compare.")
    shared = [key for key in configs[workdirs[0]] if all(key in x for x in configs.values())]
    differing = [key for key in shared if len({json.dumps(x[key]) for x in configs.values()}) > 1]
    runs: list[dict[str, Any]] = [
        {
            "workdir": workdir,
            "step": rows[-1]["step"] if rows else 0,
            "scores": display.overall(next((x for x in reversed(rows) if "val/loss" in x), {})),
            "config": {key: configs[workdir][key] for key in differing},
        }
        for workdir, rows in logs.items()
    ]
    scores = list(dict.fromkeys(x for run in runs for x in list(run["scores"])[:_SCORES_SHOWN]))
    console.say(_table(runs, scores, differing))
    keys = ["train/loss", *(f"val/{name}" for name in scores[:2])]
    panels = {key: {name: plots.series(rows, key) for name, rows in logs.items()} for key in keys}
    storage.write_output(plot := output or _DEFAULT_PLOT, plots.lines(panels, "png"))
    console.say(f"The plot is in {plot}.")
    return {"runs": runs, "differing": differing, "plot": plot}


def _table(runs: list[dict[str, Any]], scores: list[str], keys: list[str]) -> str:
    """A column for each run."""
    rows = [["", *(run["workdir"] for run in runs)], ["step", *(str(run["step"]) for run in runs)]]
    for name in scores:
        values = (run["scores"].get(name) for run in runs)
        rows.append([f"val/{name}", *("-" if x is None else f"{x:.4f}" for x in values)])
    rows += [[key, *(str(run["config"][key])[:48] for run in runs)] for key in keys]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
