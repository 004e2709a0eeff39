"""`report.html`, which a callback rewrites at each evaluation."""

import base64
import html
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from foveal.reporting import plots
from trainers.reporting import console, display, metrics_log
from trainers.reporting.callbacks import Callback, Event
from trainers.reporting.reporter import Details
from trainers.runs import storage
from trainers.visualization import drawing

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222 }
body { max-width: 1100px; margin: 2em auto; padding: 0 1em }
h1 { margin-bottom: 0; overflow-wrap: anywhere }
h2 { margin-top: 1.6em; border-bottom: 1px solid #ddd }
img { max-width: 100%; vertical-align: top } .half { display: inline-block; width: 49% }
table { border-collapse: collapse; display: block; overflow-x: auto; margin-bottom: 1em }
th, td { padding: 2px 14px 2px 0; text-align: left; font-variant-numeric: tabular-nums }
tr + tr { border-top: 1px solid #eee } p { color: #555 }
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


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
    experiment, overall = details.experiment, display.overall(event.values)
    config, source = experiment.config, experiment.dataset.source
    title, steps = f"{config.task} in {event.workdir}", f"{event.step:,} of {config.train.steps:,}"
    about = f"{config.model.name} on {source}, at step {steps}. {config.description}"
    total = sum(details.seconds.values())
    times = [(x, console.duration(s), f"{s / total:.0%}") for x, s in details.seconds.items()]
    settings = [(key, repr(value)) for key, value in config.items()]
    sections = {
        "Scores": _table(list(overall), [overall.values()]) if overall else "",
        "Training": _curves(rows),
        "By class": _by_class(event.values) + _charts(details),
        "Validation images": _pictures(details),
        "Where this job's time went": _table(["", "time", "share"], times),
        "Config": _table(["key", "value"], settings),
    }
    body = "".join(f"<h2>{name}</h2>\n{content}\n" for name, content in sections.items() if content)
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width">\n'
        f"<title>{_text(title)}</title><style>{_STYLE}</style>\n"
        f"<h1>{_text(title)}</h1><p>{_text(about)}</p>\n{body}</html>\n"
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


def _curves(rows: plots.Rows) -> str:
    names = [name for name in display.overall(rows[-1]) if name != "loss"][:5]
    first = {"Loss": _losses(rows), "Scores": {x: plots.series(rows, f"val/{x}") for x in names}}
    keys = {"Learning rate": "train/lr", "Images per second": "time/images_per_s"}
    second = {title: {title: plots.series(rows, key)} for title, key in keys.items()}
    return "".join(_image(plots.lines(x), "svg+xml", ", ".join(x)) for x in (first, second))


def _by_class(values: Mapping[str, float]) -> str:
    table = display.by_class(values)
    scores = list(dict.fromkeys(score for row in table.values() for score in row))
    rows = [(name, *(row.get(score, "-") for score in scores)) for name, row in table.items()]
    return _table(["class", *scores], rows) if rows else ""


def _charts(details: Details) -> str:
    evaluator: Any = details.evaluation and details.evaluation.evaluator
    pictures = ""
    if curves := hasattr(evaluator, "curves") and evaluator.curves():
        panel = {"Precision against recall, at an overlap of 0.5": curves}
        pictures += _image(plots.lines(panel, x="recall", y="precision"), "svg+xml", "Precision")
    if (counts := getattr(evaluator, "confusion", None)) is not None:
        matrix = plots.confusion(counts, details.experiment.task.class_names)
        pictures += _image(matrix, "svg+xml", "Confusion matrix")
    return pictures


def _pictures(details: Details) -> str:
    if not (details.evaluation and (ranked := details.evaluation.extremes)):
        return ""
    task, half, parts = details.experiment.task, (len(ranked) + 1) // 2, []
    groups = {"Lowest loss": ranked[:half], "Highest loss": ranked[: half - 1 : -1]}
    for title, results in groups.items():
        parts.append(f'<div class="half"><h3>{title}</h3>')
        for example, prediction, losses in results:
            pair = [task.draw_truth(example), task.draw(example, prediction, None)]
            picture = drawing.encode(drawing.grid([pair], ("target", "prediction")), "JPEG")
            caption = f"{example.name}: {np.sum(list(losses.values())):.3f}"
            parts.append(f"<p>{_image(picture, 'jpeg', caption)}<br>{_text(caption)}</p>")
        parts.append("</div>\n")
    return "".join(parts)


def _text(value: Any) -> str:
    text = f"{value:.4f}" if isinstance(value, float) else str(value)
    return html.escape(console.printable(text))


def _table(titles: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    head = "".join(f"<th>{_text(title)}</th>" for title in titles)
    cells = ("".join(f"<td>{_text(cell)}</td>" for cell in row) for row in rows)
    return f"<table><tr>{head}</tr>\n" + "".join(f"<tr>{row}</tr>\n" for row in cells) + "</table>"


def _image(file: bytes, kind: str, description: str) -> str:
    data = base64.b64encode(file).decode()
    return f'<img alt="{_text(description)}" src="data:image/{kind};base64,{data}">'
