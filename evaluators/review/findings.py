"""What the review of a split finds, in one form for every problem."""

import collections
import dataclasses
from typing import Any, NamedTuple, Protocol

from input_pipelines.example import Example

#: The kinds of a model's errors.
KINDS = MISSED, FALSE, WRONG_CLASS, LOOSE, DUPLICATE = (
    "missed", "false", "wrong class", "loose", "duplicate",
)  # fmt: skip
#: The kinds of a label's errors, besides `WRONG_CLASS`.
NO_LABEL, MISPLACED, NO_OBJECT, WRONG_TEXT = (
    "missing object", "misplaced", "label on nothing", "wrong text",
)  # fmt: skip


class Suspect(NamedTuple):
    """A likely error in an image's labels."""

    score: float  # From 0 to 1.
    kind: str
    name: str  # Of the class.
    box: list[float] | None = None  # (x0, y0, x1, y1) in the image's pixels.


@dataclasses.dataclass
class ImageFindings:
    badness: float  # Only its order among the images matters.
    classes: set[str]  # Labelled or predicted.
    errors: list[tuple[str, str]]  # Each one's kind, and its class's name.
    suspect: Suspect | None = None  # The likeliest.
    caption: str = ""
    # To draw: `box`, `text`, whether it is `predicted`, its `error` if any, and perhaps `outlines`.
    shapes: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    masks: tuple[bytes, ...] = ()  # The labelled and the predicted classes, as index PNGs.


class Findings(NamedTuple):
    images: list[ImageFindings]  # In the order in which they were added.
    scores: dict[str, float]
    costs: dict[str, dict[str, float]]  # By kind of error: what each score would gain without it.
    # Counts by true and by predicted class. None is no object, or no character.
    confusion: collections.Counter[tuple[str | None, str | None]]
    threshold: float | None = None  # The lowest score at which a prediction counts.


class Review(Protocol):
    def add(self, example: Example, prediction: Any) -> None: ...

    def finish(self) -> Findings: ...
