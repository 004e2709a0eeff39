"""A config's list of losses against a segmentation network's list of outputs."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from input_pipelines.example import IGNORE
from models.segmentation.losses import LOSSES
from trainers.config import rules
from trainers.config.config import Config
from trainers.config.measurement import TrainingSet
from trainers.errors import ConfigError

EDGE = "edge"
_CLASS_LIST = rules.many(rules.whole(0), least=1)
_TERM = rules.record(
    name=rules.one_of(*LOSSES),
    target=rules.optional(rules.one_of("labels", "edges")),
    weight=rules.optional(rules.number()),
    class_weights=rules.optional(rules.many(rules.number())),
    top_k=rules.optional(rules.SHARE),
    threshold=rules.optional(rules.SHARE),
    min_kept=rules.optional(rules.whole(0)),
    group_size=rules.optional(rules.whole()),
    balance=rules.optional(rules.FLAG),
    pos_weight=rules.optional(rules.either(rules.POSITIVE, rules.one_of("dynamic"))),
    smooth=rules.optional(rules.number()),
    whole_batch=rules.optional(rules.FLAG),
    classes=rules.optional(rules.either(rules.one_of("present", "all"), _CLASS_LIST)),
)
#: For each output a loss, or a list of losses to mix.
OUTPUTS_RULE = rules.many(
    rules.either(_TERM, rules.Rule("a list of those", rules.many(_TERM, 1).accepts))
)


class Term(NamedTuple):
    output: int
    loss: str
    target: str
    weight: float  # The output's coefficient times the loss's weight in its mixture.
    options: dict[str, Any]

    def __call__(self, outputs: Sequence[jax.Array], targets: Mapping[str, jax.Array]) -> jax.Array:
        return self.weight * LOSSES[self.loss](
            outputs[self.output], targets[self.target], **self.options
        )


def output_names(config: Config) -> list[str]:
    model = config.model
    own = len(model.head_widths) - 1 if model.name == "ppliteseg" else 0
    names = ["main", *(f"aux{number + 1}" for number in range(own + len(model.aux_heads)))]
    return [*names, EDGE] if model.edge_head else names


def balanced_losses(config: Config, data: TrainingSet, floor: float, power: float) -> list[Any]:
    """Cross-entropy on each output, with Dice on the main one. An edge head gets balanced BCE.

    Rare classes count as much as common ones in mIoU, so a class with a `share` of the pixels
    weighs `log(floor + share) ** -power`.
    """
    masks = (x.mask.ravel() for x in data.examples(100) if x.mask is not None)
    pixels = np.sum([np.bincount(mask, minlength=IGNORE + 1) for mask in masks], axis=0)
    pixels = pixels[: len(data.dataset.classes)]
    weights = (np.log(floor + pixels / max(1, pixels.sum())) ** -power).round(1).tolist()
    entropy = {"name": "cross_entropy", "class_weights": weights}
    main = [entropy, {"name": "dice", "whole_batch": True}]
    return by_output(
        config, data, main, entropy, {"name": "bce", "target": "edges", "balance": True}
    )


def by_output(config: Config, data: TrainingSet, main: Any, auxiliary: Any, edge: Any) -> list[Any]:
    """One of the three values for each of the network's outputs."""
    return [{"main": main, EDGE: edge}.get(name, auxiliary) for name in output_names(config)]


def build_terms(
    outputs: Sequence[str], losses: Sequence[Any], coefficients: Sequence[float], classes: int
) -> dict[str, Term]:
    """The terms under their names in the log, such as `main_dice`, for the named `outputs`."""
    has = f"the network has {len(outputs)} output(s): {', '.join(outputs)}"
    if len(losses) != len(outputs):
        raise ConfigError(f"loss.outputs has {len(losses)} entries, but {has}.")
    if len(coefficients) not in (1, len(outputs)):
        raise ConfigError(
            f"loss.coefficients has {len(coefficients)} entries, but {has}. Give one, or one each."
        )
    terms = {}
    for index, (output, mixture) in enumerate(zip(outputs, losses, strict=True)):
        for entry in [mixture] if isinstance(mixture, Mapping) else mixture:
            options = {key: value for key, value in entry.items() if value is not None}
            loss, target = options.pop("name"), options.pop("target", "labels")
            weight = options.pop("weight", 1) * coefficients[index % len(coefficients)]
            term = Term(index, loss, target, weight, options)
            _check(term, output, classes)
            name = f"{output}_{loss}"
            while name in terms:
                name += "_again"
            terms[name] = term
    return terms


def _check(term: Term, output: str, classes: int) -> None:
    place = f"loss.outputs: {term.loss} on the {output} output"
    if (term.target == "edges") != (output == EDGE):
        wanted = "edges" if output == EDGE else "labels"
        raise ConfigError(
            f"{place} needs the target {wanted!r}. Only model.edge_head predicts edges."
        )
    if unknown := term.options.keys() - inspect.signature(LOSSES[term.loss]).parameters.keys():
        raise ConfigError(f"{place} has no option {min(unknown)}.")
    if output == EDGE:
        classes = 1 if term.loss == "dice" else 2
    if len(term.options.get("class_weights", range(classes))) != classes:
        raise ConfigError(f"{place} needs {classes} class_weights, one per class.")
    if isinstance(listed := term.options.get("classes"), tuple) and max(listed) >= classes:
        raise ConfigError(f"{place} lists class {max(listed)}, and the last is {classes - 1}.")
    if term.loss == "lovasz_hinge" and classes != 2:
        raise ConfigError(f"{place} is for two classes, not {classes}. Use lovasz_softmax.")
