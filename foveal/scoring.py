"""The `eval` command."""

from typing import Any

from trainers import hosts
from trainers.config.values import Values
from trainers.evaluation import Validator
from trainers.reporting import console, display
from trainers.trained import TrainedRun


def evaluate(
    workdir: str,
    checkpoint: str | int | None = None,
    split: str | None = None,
    overrides: Values | None = None,
    cluster: hosts.Cluster | None = None,
) -> dict[str, Any]:
    """Returns `step`, `split`, `images` and the scores, named `val/...` on any split."""
    run = TrainedRun.open(workdir, checkpoint, overrides, ("data.path",), cluster)
    dataset, split = run.data_to_score(split)
    records = dataset.split(split)
    console.say(f"Scoring step {run.checkpoint.step} on {split} of {dataset.source}.")
    for note in dataset.notes:
        console.say(note)
    evaluation = Validator(run.task, records, run.layout)(run.weights())
    assert evaluation is not None
    console.say(f"{display.class_table(evaluation.values)}\n{display.headline(evaluation.values)}")
    return {
        "step": run.checkpoint.step,
        "split": split,
        "images": len(records),
        **evaluation.values,
    }
