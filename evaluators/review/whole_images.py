"""The reviews of problems with one answer per image: a class, or a text."""

import collections
import difflib
import itertools
from collections.abc import Sequence
from typing import Any

from evaluators.review import findings, grounds
from evaluators.review.findings import Findings, ImageFindings, Suspect
from evaluators.text import edit_distance
from input_pipelines.example import Example
from input_pipelines.predictions import Classification, Text

_LEAST_SUSPICION = 0.5


class ClassReview:
    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._images = names, list[ImageFindings]()
        self._labels: list[dict[str, int]] = []
        self._confusion: Any = collections.Counter()

    def add(self, example: Example, prediction: Classification) -> None:
        name = str(prediction.name)
        caption = f"predicted {name} ({prediction.score:.2f})"
        if example.label is None:  # A class that the run does not know.
            self._images.append(ImageFindings(-1, {name}, [], caption=caption))
            self._labels.append({})
            return
        true, chances = self._names[example.label], prediction.probabilities.tolist()
        own = chances.pop(example.label)
        # On the training split a wrong label may have won narrowly, so that ranks high too.
        doubt = (1 + max(chances, default=0) - own) / 2
        suspect = Suspect(doubt, findings.WRONG_CLASS, true)
        errors = [(findings.WRONG_CLASS, true)] if name != true else []
        self._confusion[true, name] += 1
        self._labels.append({true: 1})
        caption = f"labelled {true} ({own:.2f}), {caption}"
        self._images.append(ImageFindings(doubt, {true, name}, errors, suspect, caption))

    def finish(self) -> Findings:
        wrong = sum(bool(image.errors) for image in self._images) / max(self._confusion.total(), 1)
        costs = {findings.WRONG_CLASS: {"accuracy": wrong}}
        images = grounds.keep_grounded(self._images, self._labels, 1 - wrong, _LEAST_SUSPICION)
        return Findings(images, {"accuracy": 1 - wrong}, costs, self._confusion)


class TextReview:
    """Its classes are the characters: one that is dropped is missed, and an added one false."""

    def __init__(self) -> None:
        self._images = list[ImageFindings]()
        self._confusion: Any = collections.Counter()

    def add(self, example: Example, prediction: Text) -> None:
        true, read, errors = example.text or "", prediction.text, []
        for _, a0, a1, b0, b1 in difflib.SequenceMatcher(None, true, read, False).get_opcodes():
            for a, b in itertools.zip_longest(true[a0:a1], read[b0:b1]):
                self._confusion[a, b] += 1
                kind = findings.WRONG_CLASS if a and b else findings.MISSED if a else findings.FALSE
                if a != b:
                    errors.append((kind, a or b))
        sure = prediction.confidence
        badness = edit_distance(true, read) / max(len(true), len(read), 1) + (1 - sure) / 100
        suspect = Suspect(sure, findings.WRONG_TEXT, true) if errors else None
        caption = f"labelled “{true}”, read “{read}” ({sure:.2f})"
        self._images.append(ImageFindings(badness, {*true, *read}, errors, suspect, caption))

    def finish(self) -> Findings:
        kinds = [{kind for kind, _ in image.errors} for image in self._images]
        costs = {
            kind: {"sequence_accuracy": kinds.count({kind}) / len(kinds)}
            for kind in (findings.MISSED, findings.FALSE, findings.WRONG_CLASS)
        }
        accuracy = kinds.count(set()) / len(kinds)
        labels = [dict[str, int]() for _ in kinds]
        images = grounds.keep_grounded(self._images, labels, accuracy, _LEAST_SUSPICION)
        return Findings(images, {"sequence_accuracy": accuracy}, costs, self._confusion)
