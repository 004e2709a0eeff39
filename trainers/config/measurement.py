"""What a config value can be measured from, and how a recipe asks for a measurement."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from input_pipelines.dataset import Dataset, join, sample_examples
from input_pipelines.example import Example, Record
from input_pipelines.transforms.crops import CroppedRecord
from trainers.distributed.hardware import Hardware


@dataclasses.dataclass
class TrainingSet:
    """A run's data, with the machine that it trains on."""

    dataset: Dataset  # All the curriculum's levels together.
    images: int  # Real training images, which make an epoch.
    levels: int
    hardware: Hardware
    _samples: dict[tuple[int, int], list[Example]] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, levels: Sequence[Dataset], hardware: Hardware) -> "TrainingSet":
        images = sum(len(level.splits["train"]) for level in levels if not level.is_synthetic)
        return cls(join(levels), images, len(levels), hardware)

    @property
    def is_generated(self) -> bool:
        return self.dataset.format == "generated"

    def examples(self, count: int = 32, crop: int = 0) -> list[Example]:
        """About `count` training examples from all over the split, loaded once."""
        if (count, crop) not in self._samples:
            records = cropped_for_statistics(self.dataset.splits["train"], crop)
            self._samples[count, crop] = sample_examples(records, count)
        return self._samples[count, crop]


def cropped_for_statistics(records: Sequence[Record], side: int | None) -> Sequence[Record]:
    """With a `side` in pixels, a square window of each record, like those that are trained on."""
    return [CroppedRecord(record, side) for record in records] if side else records


class Measured:
    """A config value that is `function(config, training_set, **options)`."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self._function, self._options = function, options

    def __call__(self, config: Any, data: TrainingSet) -> Any:
        return self._function(config, data, **self._options)
