"""A progress bar on a terminal, and plain lines everywhere."""

import collections
import sys
from collections.abc import Mapping

import rich.progress

from trainers.reporting import console

ROW_KINDS = {"class": "classes", "point": "points"}
_NOT_TERMS = ("loss", "lr", "skipped", "loss_scale", "gradient_norm")


class Display:
    def __init__(self, step: int, total: int, batch_size: int) -> None:
        self._total = total
        self._batch_size = batch_size
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.TimeRemainingColumn(),
            refresh_per_second=2,
            transient=True,
            disable=not sys.stdout.isatty(),
        )
        self._task = self._bar.add_task("", total=total, completed=step)
        if not self._bar.disable:
            self._bar.start()

    def advance_to(self, step: int) -> None:
        self._bar.update(self._task, completed=step)

    def show(self, step: int, row: Mapping[str, float]) -> None:
        if "train/lr" in row:
            width = len(str(self._total))
            console.say(f"step {step:>{width}}/{self._total}  {self._line(step, row)}")
        if "train/loss" in row:
            self._bar.update(self._task, description=f"loss {row['train/loss']:.3f}")
        for prefix, title in (("fast/", "fast validation"), ("val/", "validation")):
            if f"{prefix}loss" in row:
                console.say(f"{title} at step {step}: {headline(row, prefix)}")

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def _line(self, step: int, row: Mapping[str, float]) -> str:
        train = {k.removeprefix("train/"): x for k, x in row.items() if k.startswith("train/")}
        terms = ", ".join(f"{name} {train[name]:.3f}" for name in loss_terms(row))
        parts = [f"epoch {row['epoch']:.2f}"]
        parts.append(f"loss {train['loss']:.4f} ({terms})" if terms else "no finite loss")
        parts.append(f"lr {train['lr']:.2e}")
        if train["skipped"]:
            parts.append(f"skipped {train['skipped']}")
        parts.append(f"elapsed {console.duration(row['time/elapsed_s'])}")
        if speed := row.get("time/images_per_s"):
            remaining = (self._total - step) * self._batch_size / speed
            parts.append(f"ETA {console.duration(remaining)}")
            parts.append(f"{speed:.1f} images/s  data wait {row['time/data_wait']:.0%}")
        return "  ".join(parts)


def loss_terms(row: Mapping[str, float]) -> list[str]:
    names = (key.removeprefix("train/") for key in row if key.startswith("train/"))
    return [name for name in names if name not in _NOT_TERMS]


def overall(row: Mapping[str, float], prefix: str = "val/") -> dict[str, float]:
    """The validation metrics in `row`, without the per-class values and the loss terms."""
    keys = [key for key in row if key.startswith(prefix) and key.count("/") == 1]
    return {key.removeprefix(prefix): row[key] for key in keys}


def headline(row: Mapping[str, float], prefix: str = "val/") -> str:
    return "  ".join(f"{name} {value:.4f}" for name, value in overall(row, prefix).items())


def by_class(row: Mapping[str, float], kind: str = "class") -> dict[str, dict[str, float]]:
    """The metrics named `val/<score>/<class>` in `row`, as `{class: {score: value}}`.

    With the `kind` "point" they are those of keypoints, whose scores' names start with `point_`.
    """
    table: dict[str, dict[str, float]] = collections.defaultdict(dict)
    for key, value in row.items():
        parts = key.split("/", 2)
        if (
            len(parts) == 3
            and parts[0] == "val"
            and parts[1] != "loss"
            and parts[1].startswith("point_") == (kind == "point")
        ):
            table[parts[2]][parts[1]] = value
    return table


def score_names(table: Mapping[str, Mapping[str, float]]) -> list[str]:
    """The columns of a table from `by_class`."""
    return list(dict.fromkeys(score for values in table.values() for score in values))


def class_table(row: Mapping[str, float]) -> str:
    """The scores by class as text, and then any by keypoint."""
    return "\n".join(filter(None, (_table(by_class(row, kind), kind) for kind in ROW_KINDS)))


def _table(every: Mapping[str, Mapping[str, float]], kind: str) -> str:
    shown, hidden = console.ends_of(
        sorted(every, key=lambda name: -next(iter(every[name].values())))
    )
    table = {console.one_line(name): every[name] for name in (shown if hidden else every)}
    scores = score_names(table)
    width = max(map(len, [kind, *table]))
    cell = max([11, *(len(score) + 2 for score in scores)])
    lines = [kind.ljust(width) + "".join(score.rjust(cell) for score in scores)]
    for name, values in table.items():
        cells = (f"{values[score]:.4f}" if score in values else "-" for score in scores)
        lines.append(name.ljust(width) + "".join(x.rjust(cell) for x in cells))
    if hidden:
        lines.append(f"These are the best and the worst; {hidden:,} {ROW_KINDS[kind]} lie between.")
    return "\n".join(lines) if table else ""
