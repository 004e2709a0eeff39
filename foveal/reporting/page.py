"""`report.html`, which a callback rewrites at each evaluation."""

from typing import Any

import numpy as np

from foveal.reporting import plots, templates
from trainers.reporting import console, display, metrics_log
from trainers.reporting.callbacks import Callback, Event
from trainers.reporting.reporter import Details
from trainers.runs import storage
from trainers.visualization import drawing


class Report(Callback):
    def on_log(self, event: Event) -> None:
        """A run without evaluations gets its report at the end."""
        config = event._details.experiment.config
        if event.step == config.train.steps and not config.eval.enabled:
            self.on_evaluation(event)

    def on_evaluation(self, event: Event) -> None:
        details: Details = event._details
        if not details.experiment.config.log.report:
            return
        rows = [*metrics_log.read(details.folder.metrics), {"step": event.step, **event.values}]
        try:
            storage.write(details.folder.loss_plot, plots.lines({"Loss": _losses(rows)}, "png"))
            storage.write(details.folder.report, _page(event, details, rows))
        except Exception as error:  # A failed report must not end the run.
            console.warn(f"Could not write {details.folder.report}: {error!r}")


def _page(event: Event, details: Details, rows: plots.Rows) -> str:
    experiment = details.experiment
    config, source = experiment.config, experiment.dataset.source
    steps = f"{event.step:,} of {config.train.steps:,}"
    total = sum(details.seconds.values())
    by_class = display.by_class(event.values)
    scores = display.score_names(by_class)
    return templates.render(
        "report.html",
        title=f"{config.task} in {event.workdir}",
        about=f"{config.model.name} on {source}, at step {steps}. {config.description}",
        scores=display.overall(event.values),
        curves=_curves(rows),
        class_scores=scores,
        class_rows=[(name, *(row.get(x, "-") for x in scores)) for name, row in by_class.items()],
        point_rows=[
            (name, *x.values()) for name, x in display.by_class(event.values, "point").items()
        ],
        class_charts=_class_charts(details),
        pictures=_pictures(details),
        times=[(x, console.duration(s), f"{s / total:.0%}") for x, s in details.seconds.items()],
        settings=[(key, repr(value)) for key, value in config.items()],
    )


def _losses(rows: plots.Rows) -> plots.Lines:
    names = ["loss", *display.loss_terms({key: 0 for row in rows for key in row})]
    lines = {name: plots.series(rows, f"train/{name}") for name in names}
    scored = [name for name in names if any(f"val/loss/{name}" in row for row in rows)]
    if 0 < len(scored) < len(names) - 1:  # Some terms exist only in training.
        summed = [row for row in rows if all(row.get(f"train/{x}") is not None for x in scored)]
        totals = [sum(row[f"train/{name}"] for name in scored) for row in summed]
        del lines["loss"]
        lines = {"loss, of the validated terms": ([row["step"] for row in summed], totals)} | lines
    lines["validation loss"] = plots.series(rows, "val/loss")
    return {name: line for name, line in lines.items() if line[0]}


def _curves(rows: plots.Rows) -> dict[str, bytes]:
    names = [name for name in display.overall(rows[-1]) if name != "loss"][:5]
    first = {"Loss": _losses(rows), "Scores": {x: plots.series(rows, f"val/{x}") for x in names}}
    keys = {"Learning rate": "train/lr", "Images per second": "time/images_per_s"}
    second = {title: {title: plots.series(rows, key)} for title, key in keys.items()}
    return {", ".join(panels): plots.lines(panels) for panels in (first, second)}


def _class_charts(details: Details) -> dict[str, bytes]:
    evaluator: Any = details.evaluation and details.evaluation.evaluator
    charts = {}
    if curves := hasattr(evaluator, "curves") and evaluator.curves():
        panel = {"Precision against recall, at an overlap of 0.5": curves}
        charts["Precision"] = plots.lines(panel, x="recall", y="precision")
    if (counts := getattr(evaluator, "confusion", None)) is not None:
        charts["Confusion matrix"] = plots.confusion(counts, details.experiment.task.class_names)
    return charts


def _pictures(details: Details) -> dict[str, list[tuple[str, bytes]]]:
    """The caption and JPEG of each validation image with one of the lowest or highest losses."""
    if not (details.evaluation and (ranked := details.evaluation.extremes)):
        return {}
    task, pictures = details.experiment.task, []
    for example, prediction, losses, _ in ranked:
        pair = [task.draw_truth(example), task.draw(example, prediction, None)]
        jpeg = drawing.encode(drawing.grid([pair], ("target", "prediction")), "JPEG")
        pictures.append((f"{example.name}: {np.sum(list(losses.values())):.3f}", jpeg))
    half = (len(pictures) + 1) // 2
    return {"Lowest loss": pictures[:half], "Highest loss": pictures[half:][::-1]}
